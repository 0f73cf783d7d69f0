#include "cli/job_identity.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

#include "base/file.hpp"
#include "base/hash.hpp"

namespace headrace::cli {
namespace {

// These names and numbers, and the way of sampling, are part of the stored form.
constexpr std::string_view version_name = "headrace-train";
constexpr std::uint64_t version = 1;
constexpr std::uint64_t sample_blocks = 256;
constexpr std::uint64_t block_bytes = 4096;

struct Field {
  std::string_view name;
  std::uint64_t JobIdentity::* member;
  bool is_required = true;
};

constexpr std::array<Field, 6> fields{{{"rows", &JobIdentity::rows},
                                       {"predictions", &JobIdentity::predictions},
                                       {"shuffled", &JobIdentity::shuffled},
                                       {"fingerprint", &JobIdentity::fingerprint},
                                       {"batch", &JobIdentity::batch},
                                       {"model", &JobIdentity::model, false}}};

std::string model_config_path(const JobOptions& options) {
  return std::filesystem::path(options.model) / "config.json";
}

// Reads all of a file of up to 1 MiB, and that much of a larger one, evenly spread.
Result<std::uint64_t> fingerprint_of(const std::string& path) {
  const InputFile file = TRY(InputFile::open(path));
  const std::uint64_t stride = std::max(block_bytes, file.size() / sample_blocks);
  std::uint64_t fingerprint = mix(0, file.size());
  std::string block;
  for (std::uint64_t offset = 0; offset < file.size(); offset += stride) {
    block.resize(std::min(block_bytes, file.size() - offset));
    TRY(file.read(offset, std::as_writable_bytes(std::span(block))));
    fingerprint = mix(fingerprint, block);
  }
  return fingerprint;
}

Result<std::uint64_t> value_in(std::string_view blob, std::string_view name) {
  const std::string lines = fmt::format("\n{}", blob);
  const std::string opening = fmt::format("\n{} ", name);
  if (const std::size_t line = lines.find(opening); line != std::string::npos) {
    std::uint64_t value = 0;
    const char* digits = lines.data() + line + opening.size();
    if (std::from_chars(digits, lines.data() + lines.size(), value).ec == std::errc()) {
      return value;
    }
  }
  return fail(Code::mismatch, "it was not saved by headrace train, so its data is unknown");
}

}  // namespace

Result<JobIdentity> JobIdentity::of(const JobOptions& options, const JobPlan& plan) {
  return JobIdentity{
      .rows = static_cast<std::uint64_t>(headrace_dataset_rows(plan.data.get())),
      .predictions = static_cast<std::uint64_t>(headrace_dataset_predictions(plan.data.get())),
      .shuffled = options.in_order ? 0U : 1U,
      .fingerprint = TRY(fingerprint_of(options.data)),
      .batch = static_cast<std::uint64_t>(TRY(integer_of(*plan.config, "train_batch_size"))),
      .model = TRY(fingerprint_of(model_config_path(options)))};
}

Result<JobIdentity> JobIdentity::decode(std::string_view blob) {
  if (TRY(value_in(blob, version_name)) > version) {
    return fail(Code::mismatch, "it was saved by a later version of headrace train");
  }
  JobIdentity identity;
  for (const Field& field : fields) {
    if (Result<std::uint64_t> value = value_in(blob, field.name); value.ok() || field.is_required) {
      identity.*field.member = TRY(std::move(value));
    }
  }
  return identity;
}

std::string JobIdentity::encode() const {
  std::string blob = fmt::format("{} {}\n", version_name, version);
  for (const Field& field : fields) {
    blob += fmt::format("{} {}\n", field.name, this->*field.member);
  }
  return blob;
}

Status JobIdentity::check_continues(const JobIdentity& saved, const std::string& path) const {
  if (fingerprint != saved.fingerprint) {
    return fail(Code::mismatch,
                "it was trained on other data than {}; give the same --data, or begin a new job "
                "with another --out",
                path);
  }
  if (rows != saved.rows || predictions != saved.predictions) {
    return fail(
        Code::mismatch,
        "it was trained on {} rows of {} predictions, not {} of {}; give the same --seq-len",
        saved.rows, saved.predictions, rows, predictions);
  }
  if (shuffled != saved.shuffled) {
    return fail(Code::mismatch, "it was trained {} --no-shuffle, and must go on so",
                saved.shuffled != 0 ? "without" : "with");
  }
  return {};
}

std::string JobIdentity::notes_since(const JobIdentity& saved, const JobOptions& options) const {
  std::string notes;
  // Other replicas can bring this about unasked.
  if (batch != saved.batch) {
    notes += fmt::format("note: train_batch_size was {} until now, and goes on as {}\n",
                         saved.batch, batch);
  }
  // The parameters' shapes do not show a change of the heads, say, or of dropout.
  if (saved.model != 0 && model != saved.model) {
    notes += fmt::format(
        "note: {} is not the one that the checkpoint was trained with; the job goes on with it\n",
        model_config_path(options));
  }
  return notes;
}

}  // namespace headrace::cli
