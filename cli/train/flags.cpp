#include "cli/train/flags.hpp"

#include "cli/validators.hpp"

namespace headrace::cli {
namespace {

CLI::Option* add_count(CLI::App& command, const std::string& flag,
                       std::optional<std::int64_t>& count, const std::string& help) {
  constexpr std::int64_t most = 1'000'000'000'000;
  return command.add_option(flag, count, help)->check(count_up_to(most))->type_name("N");
}

// A flag that stands for a config key, and overrides --set.
void add_key_flag(CLI::App& command, JobOptions& options, const std::string& flag,
                  const std::string& placeholder, const std::string& key, const std::string& help) {
  const auto store = [&options, flag, key](const std::string& value) {
    options.key_flags.push_back({.flag = flag, .key = key, .value = value});
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(placeholder);
}

void add_set_flag(CLI::App& command, JobOptions& options) {
  const auto store = [&options](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const std::size_t equals = pair.find('=');
      if (equals == std::string::npos) {
        throw CLI::ValidationError("--set", fmt::format("\"{}\" is not KEY=VALUE", pair));
      }
      options.key_flags.push_back(
          {.flag = "--set", .key = pair.substr(0, equals), .value = pair.substr(equals + 1)});
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--set", store, "A dotted key over the config; may be repeated")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->type_name("KEY=VALUE");
}

}  // namespace

void add_job_flags(CLI::App& command, JobOptions& options) {
  command.add_option("--model", options.model, "A Hugging Face GPT-2 folder; weights are optional")
      ->type_name("DIR");
  command.add_option("--data", options.data, "A file of tokens, or text")->type_name("FILE");
  command
      .add_option("--data-format", options.data_format,
                  "For files without a header: text, uint16, uint32, int64 and so on")
      ->type_name("NAME");
  add_count(command, "--seq-len", options.sequence_length,
            "Predictions a row, for streams and text [the model's positions]");
  command.add_option("--config", options.config_path, "A DeepSpeed config")->type_name("FILE");
  add_set_flag(command, options);
  add_key_flag(command, options, "--stages", "P", "pipeline.stages", "Pipeline stages [1]");
  add_key_flag(command, options, "--replicas", "D", "headrace.replicas",
               "Data-parallel copies of the pipeline [1]");
  add_key_flag(command, options, "--threads", "N", "headrace.threads",
               "Compute threads a rank [the ranks share the cores]");
  add_key_flag(command, options, "--schedule", "NAME", "headrace.schedule",
               "gpipe, 1f1b, interleaved, zb-h1, zb-v, dualpipe-v or auto [auto]");
  add_key_flag(command, options, "--seed", "N", "headrace.seed",
               "Seeds new weights, dropout and shuffling [0]");
  add_key_flag(command, options, "--device", "NAME", "headrace.device",
               "Where to compute: cpu, or cuda for a GPU a rank [cpu]");
  command.add_flag("--no-shuffle", options.in_order,
                   "Take rows in the file's order, as evaluation always does");
  command.add_option("--handover", options.handover)->group("");  // Hidden: it is for our ranks.
}

void add_training_flags(CLI::App& command, JobOptions& options) {
  add_count(command, "--steps", options.steps, "Stop at this step, in as many passes as it takes");
  add_count(command, "--epochs", options.epochs, "Stop after this many passes [1]");
  // Into an optional, CLI11 would read an empty name as no flag at all.
  const auto store = [&options](const std::string& path) { options.evaluation_data = path; };
  command
      .add_option_function<std::string>("--eval-data", store, "Data to evaluate on; '' for none")
      ->type_name("FILE");
  add_count(command, "--eval-every", options.evaluate_every,
            "Steps between evaluations [once, at the end]");
  command.add_option("--out", options.out, "The folder for metrics and the trained model [out]")
      ->type_name("DIR");
  add_count(command, "--save-every", options.save_every,
            "Steps between checkpoints, in OUT/checkpoints; also one at the end");
  command.add_flag("--resume", options.resume,
                   "Go on from OUT's newest checkpoint, if any; what is not given stays as it was");
  command
      .add_option("--resume-from", options.resume_from,
                  "Resume from this one of OUT/checkpoints, and leave the later ones behind")
      ->type_name("DIR");
  constexpr std::int64_t most_restarts = 1'000'000;
  command
      .add_option("--max-restarts", options.max_restarts,
                  "Resume by itself after losing a rank, at most this often [0]")
      ->check(count_up_to(most_restarts, 0))
      ->type_name("N");
}

void require_whole_job(const JobOptions& options) {
  if (options.model.empty() || options.data.empty()) {
    throw CLI::RequiredError(options.model.empty() ? "--model" : "--data");
  }
  if (options.evaluate_every && !options.evaluation_data) {
    throw CLI::RequiresError("--eval-every", "--eval-data");
  }
}

void add_evaluation_flags(CLI::App& command, JobOptions& options) {
  command
      .add_option("--checkpoint", options.checkpoint,
                  "Take the weights from this checkpoint, or the newest in this folder")
      ->type_name("DIR");
  command.add_flag("--random-weights", options.random_weights,
                   "Allow a model without weights, which then start from the seed");
  command.add_flag("--json", options.json, "Print one JSON object");
}

}  // namespace headrace::cli
