// What a job reads back when it resumes. Whatever is accepted must survive being written again.
#include <array>

#include "cli/train/record.hpp"
#include "job/record.hpp"
#include "job/reports.hpp"
#include "targets.hpp"

namespace headrace::fuzz {
namespace {

// The front of a checkpoint's blob.
bool read_blob(Input input) {
  Bytes rest(input.begin(), input.end());
  const Result<std::optional<job::JobRecord>> record = job::JobRecord::take_from(rest);
  if (!record.ok() || !record.value()) {
    insist(std::ranges::equal(rest, input));
    return false;
  }
  insist(record.value()->rows_taken >= 0);
  insist(as_text(input).ends_with(as_text(rest)));

  Bytes blob = record.value()->put_before(rest);
  const job::JobRecord again = job::JobRecord::take_from(blob).value().value();
  insist(blob == rest);
  insist(again.identity.check_continues(record.value()->identity).ok());
  return true;
}

// The command's headrace-job.json.
bool read_command_record(Input input) {
  const Result<cli::JobRecord> record = cli::JobRecord::decode(as_text(input));
  if (!record.ok()) {
    return false;
  }
  const Result<std::optional<cli::JobRecord>> again =
      cli::JobRecord::from_blob(record.value().to_blob());
  insist(again.ok() && again.value().value().encode() == record.value().encode());
  return true;
}

// What the command's rank 0 tells the others.
bool read_options(Input input) {
  cli::JobOptions options;
  if (!cli::decode_options(as_text(input), options).ok()) {
    return false;
  }
  cli::JobOptions again;
  insist(cli::decode_options(cli::encode_options(options), again).ok());
  return true;
}

// A log in OUT, which a resume cuts back to its checkpoint.
bool read_log_line(Input input) {
  return job::step_in_line(as_text(input)).has_value() || job::ends_with_done(as_text(input));
}

bool read_job(Input input) {
  const std::array accepted{read_blob(input), read_command_record(input), read_options(input),
                            read_log_line(input)};
  return accepted != decltype(accepted){};
}

std::vector<Bytes> make_job_seeds() {
  const job::JobRecord job{.identity = {1000, true, {{"data", "9c41"}}},
                           .rows_taken = 64,
                           .last_step = 90,
                           .launch = "first",
                           .layout = {2, 4, 16}};
  cli::JobOptions options;
  options.model = "a folder whose name is not UTF-8: \xff";
  options.steps = 90;
  options.lora_rank = 16;
  options.config = {{"train_batch_size", "16"}, {"optimizer.params.betas", "[0.9,0.95]"}};
  options.generation.temperature = 0.5;
  const cli::JobRecord record{.settings = options,
                              .identity = {.rows = 1000, .architecture = {{"n_layer", "2"}}}};
  const auto bytes_of = [](const std::string& text) { return Bytes(text.begin(), text.end()); };
  return {job.put_before(Bytes{1, 2, 3}), bytes_of(record.encode()),
          bytes_of(cli::encode_options(options)), bytes_of(job::end_line(90, /*is_done=*/true))};
}

}  // namespace

Target job_target() { return {"job", read_job, make_job_seeds}; }

}  // namespace headrace::fuzz
