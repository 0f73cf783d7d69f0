// The command line.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "cli/failure.hpp"
#include "cli/job.hpp"
#include "cli/launch/launcher.hpp"
#include "cli/machine.hpp"
#include "cli/plan_flags.hpp"
#include "cli/report/report.hpp"

namespace headrace::cli {
namespace {

constexpr int usage_status = 2;

// CLI11's own range check words its complaint poorly, and reads 010 as eight.
CLI::Validator count_up_to(std::int64_t most, std::int64_t least = 1) {
  const auto complain = [most, least](const std::string& text) -> std::string {
    std::int64_t count = 0;
    std::from_chars(text.data(), text.data() + text.size(), count);
    if (count >= least && count <= most && std::to_string(count) == text) {
      return "";
    }
    return fmt::format("\"{}\" is not a whole number from {} to {}", text, least, most);
  };
  return {complain, ""};
}

CLI::Validator duration_in_seconds() {
  const auto complain = [](const std::string& text) -> std::string {
    double seconds = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result read = std::from_chars(text.data(), end, seconds);
    if (read.ec == std::errc() && read.ptr == end && std::isfinite(seconds) && seconds >= 0) {
      return "";
    }
    return fmt::format("\"{}\" is not a number of seconds, 0 or more", text);
  };
  return {complain, ""};
}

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

// Only a resume has earlier settings to fall back on.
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

void add_launch_flags(CLI::App& command, int& ranks, Recovery& recovery) {
  command.add_option("-n,--ranks", ranks, "How many")
      ->check(count_up_to(most_local_ranks))
      ->type_name("N")
      ->required();
  command
      .add_option("--grace", recovery.grace_seconds,
                  "How long ranks get to save after a signal [until a second signal]")
      ->check(duration_in_seconds())
      ->type_name("SECONDS");
  command.footer("The program and its arguments come last: headrace launch -n 2 -- PROGRAM...");
}

Result<int> run(int argc, char** argv) {
  CLI::App app("Pipeline-parallel training.", "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(0, 1);

  JobOptions options;
  CLI::App& train = *app.add_subcommand("train", "Train a built-in model, one process a rank");
  add_job_flags(train, options);
  add_training_flags(train, options);

  CLI::App& evaluate = *app.add_subcommand("eval", "Print a model's loss and perplexity");
  add_job_flags(evaluate, options);
  add_evaluation_flags(evaluate, options);

  int ranks = 0;
  Recovery recovery;
  std::vector<std::string> program;
  CLI::App& start = *app.add_subcommand("launch", "Start ranks of any program on this machine");
  add_launch_flags(start, ranks, recovery);

  CLI::App& report = *app.add_subcommand("report", "Write OUT/report.html from a job's files");
  report.add_option("OUT", options.out, "The folder that train's --out named")->required();

  PlanOptions plan_options;
  CLI::App& plan = *app.add_subcommand("plan", "Simulate a schedule and draw it");
  add_plan_flags(plan, plan_options);

  const CLI::App& info = *app.add_subcommand("info", "Show the version, back ends and devices");

  // CLI11 would take apart a program's arguments that look like lists.
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto dashes = std::ranges::find(arguments, "--");
  if (dashes != arguments.end() && arguments.front() == "launch") {
    program.assign(dashes + 1, arguments.end());
    argc = 1 + static_cast<int>(dashes - arguments.begin());
  }
  start.allow_extras(program.empty());  // The missing dashes are then the mistake to name.
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      throw CLI::RequiredError("A command (train, eval, launch, plan, report or info)");
    }
    options.resume = options.resume || options.resume_from;
    if ((train.parsed() || evaluate.parsed()) && !options.resume) {
      require_whole_job(options);
    }
    if (start.parsed() && program.empty()) {
      throw CLI::RequiredError("A program after --");
    }
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    report_failure(fmt::format("{}; see --help", error.what()));
    return usage_status;
  }

  if (info.parsed()) {
    std::fputs(TRY(describe_installation()).c_str(), stdout);
    return EXIT_SUCCESS;
  }
  if (report.parsed()) {
    fmt::print("wrote {}\n", TRY(write_report(options.out)).string());
    return EXIT_SUCCESS;
  }
  if (plan.parsed()) {
    TRY(run_plan(plan_options));
    return EXIT_SUCCESS;
  }
  if (start.parsed()) {
    return launch(ranks, program, recovery);
  }
  options.task = train.parsed() ? Task::train : Task::evaluate;
  return run_job(options, arguments);
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  using namespace headrace;
  try {
    const Result<int> status = cli::run(argc, argv);
    if (status.ok()) {
      return status.value();
    }
    cli::report_failure(status.error().message);
  } catch (const std::exception& exception) {
    cli::report_failure(exception.what());
  }
  return EXIT_FAILURE;
}
