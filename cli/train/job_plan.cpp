#include "cli/train/job_plan.hpp"

#include <algorithm>
#include <bit>

#include "base/sizes.hpp"
#include "cli/machine.hpp"
#include "cli/report/text.hpp"
#include "job/output.hpp"

namespace headrace::cli {
namespace {

constexpr const char* total_steps_key = "scheduler.params.total_num_steps";

bool has(const headrace_config& config, const char* key) {
  return headrace_config_has(&config, key) != 0;
}

Status set_default(headrace_config& config, const char* key, std::int64_t value) {
  return check(headrace_config_set_default(&config, key, std::to_string(value).c_str()));
}

// As a config file would have it, so that no letter of it is taken for syntax.
std::string in_quotes(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_plain =
        static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\';
    result +=
        is_plain ? std::string(1, letter) : fmt::format("\\u{:04x}", static_cast<int>(letter));
  }
  return '"' + result + '"';
}

Result<std::int64_t> integer_or_one(const headrace_config& config, const char* key) {
  return has(config, key) ? integer_of(config, key) : 1;
}

Result<Owned<headrace_dataset>> open_data(const JobOptions& options, const std::string& path,
                                          const headrace_model& model,
                                          std::optional<std::int64_t> sequence_length) {
  const char* format = options.data_format ? options.data_format->c_str() : nullptr;
  return make<headrace_dataset>(headrace_dataset_open_as, path.c_str(), format,
                                headrace_model_vocabulary(&model), headrace_model_positions(&model),
                                sequence_length.value_or(0));
}

// --seq-len is for streams, so a file that has rows of its own keeps them.
Result<Owned<headrace_dataset>> open_evaluation_data(const JobOptions& options,
                                                     const std::string& path,
                                                     const headrace_model& model) {
  Result<Owned<headrace_dataset>> cut = open_data(options, path, model, options.sequence_length);
  if (cut.ok() || !options.sequence_length) {
    return cut;
  }
  Result<Owned<headrace_dataset>> whole = open_data(options, path, model, std::nullopt);
  return whole.ok() ? std::move(whole) : std::move(cut);
}

Status check_has_weights_to_score(const JobOptions& options, const headrace_model& model) {
  if (options.command == Command::train || options.checkpoint || options.random_weights ||
      headrace_model_has_weights(&model) != 0) {
    return {};
  }
  return fail(Code::argument,
              "{} has no weights; give a trained model such as OUT/model, or --checkpoint, or "
              "--random-weights to score an untrained one",
              options.model);
}

Status choose_optimizer(headrace_config& config) {
  TRY(check(headrace_config_set_default(&config, "optimizer.type", "AdamW")));
  const std::string_view type =
      TRY(get<const char*>(headrace_config_get_text, &config, "optimizer.type"));
  if (type == "host") {
    return fail(Code::config,
                "optimizer.type \"host\" is for programs with an optimizer of their own; choose "
                "AdamW, Adam or SGD");
  }
  return {};
}

// About 32 rows a step, in micro-batches that are small enough to fill a pipeline. The number of
// stages plays no part, so that it changes no result. A GPU needs more tokens to be kept busy.
Status choose_batch(headrace_config& config, int ranks, std::int64_t row_tokens) {
  if (has(config, job::batch_key) || has(config, job::micro_batch_key) ||
      has(config, job::accumulation_key)) {
    return {};
  }
  constexpr std::int64_t step_rows = 32;
  const bool is_on_gpu = TRY(uses_gpu(config));
  const std::int64_t micro_batch_tokens = is_on_gpu ? 4096 : 512;
  const std::uint64_t most_micro_batch_rows = is_on_gpu ? 8 : 4;
  const auto fitting = static_cast<std::uint64_t>(micro_batch_tokens / row_tokens);
  const auto rows = static_cast<std::int64_t>(
      std::bit_floor(std::clamp<std::uint64_t>(fitting, 1, most_micro_batch_rows)));
  const std::int64_t replicas =
      has(config, job::stages_key)
          ? std::max<std::int64_t>(ranks / TRY(integer_of(config, job::stages_key)), 1)
          : TRY(integer_or_one(config, job::replicas_key));
  TRY(set_default(config, job::micro_batch_key, rows));
  return set_default(config, job::accumulation_key, divide_rounding_up(step_rows, rows * replicas));
}

// Jobs that shared the engine's default folder would mix their curves.
Status direct_monitor(headrace_config& config, const std::string& monitor, const std::string& out) {
  const std::string key = monitor + ".output_path";
  // DeepSpeed's own default is an empty path, which many files spell out.
  const bool has_path = has(config, key.c_str()) &&
                        *TRY(get<const char*>(headrace_config_get_text, &config, key.c_str())) != 0;
  if (has_path || TRY(integer_of(config, (monitor + ".enabled").c_str())) == 0) {
    return {};
  }
  return check(headrace_config_set(&config, key.c_str(), in_quotes(out).c_str()));
}

// The command prints the engine's log itself, around its progress bar.
Status direct_telemetry(const JobOptions& options, const JobPlan& plan) {
  headrace_config& config = *plan.config;
  TRY(check(headrace_config_set(&config, "headrace.print_log", "false")));
  for (const char* monitor : {"tensorboard", "csv_monitor"}) {
    // With a job's config, an evaluation would add a point at step 0 to that job's curves.
    TRY(options.command == Command::train ? direct_monitor(config, monitor, options.out)
                                          : check(headrace_config_set(&config, monitor, "null")));
  }
  const std::string trace = std::filesystem::path(options.out) / job::Output::trace_name;
  if (TRY(integer_of(config, "headrace.trace_steps")) > 0) {
    TRY(check(
        headrace_config_set_default(&config, "headrace.trace_path", in_quotes(trace).c_str())));
  }
  if (TRY(integer_of(config, "wall_clock_breakdown")) != 0) {
    // Even a short job should show its timers.
    constexpr std::int64_t usual_interval = 10;
    TRY(set_default(config, "steps_per_print",
                    std::clamp<std::int64_t>(plan.steps, 1, usual_interval)));
  }
  // A wait that outlasts the peer timeout is for a rank that is alive but slow.
  const char* timeout =
      TRY(get<const char*>(headrace_config_get_text, &config, "headrace.peer_timeout_seconds"));
  return check(headrace_config_set_default(&config, "headrace.wait_warning_seconds",
                                           std::string(timeout).c_str()));
}

Result<bool> asks_for_dynamic_loss_scale(const headrace_config& config) {
  return TRY(integer_of(config, "fp16.enabled")) != 0 &&
         TRY(get<double>(headrace_config_get_real, &config, "fp16.loss_scale")) == 0;
}

Status check_enough_layers(const JobOptions& options, const JobPlan& plan) {
  const std::int64_t stages = TRY(integer_of(*plan.config, job::stages_key));
  const int layers = headrace_graph_layer_count(plan.graph.get());
  if (stages > layers) {
    return fail(Code::config, "{} stages are more than the {} layers of the model in {}", stages,
                layers, options.model);
  }
  return {};
}

}  // namespace

Result<std::int64_t> integer_of(const headrace_config& config, const char* key) {
  return get<std::int64_t>(headrace_config_get_integer, &config, key);
}

Result<bool> uses_gpu(const headrace_config& config) {
  const std::string_view device =
      TRY(get<const char*>(headrace_config_get_text, &config, "headrace.device"));
  return device == "cuda";
}

std::string describe_data(const std::string& path, const headrace_dataset& data) {
  return fmt::format("{}: {} of {} predictions, read as {}", path,
                     report::counted(headrace_dataset_rows(&data), "row"),
                     headrace_dataset_predictions(&data), headrace_dataset_description(&data));
}

Result<Owned<headrace_model>> open_model(const job::JobSettings& settings) {
  return make<headrace_model>(headrace_model_open_as, settings.model.c_str(),
                              settings.model_config.c_str());
}

Result<int> ranks_wanted(const headrace_config& config) {
  const std::int64_t stages = TRY(integer_or_one(config, job::stages_key));
  const std::int64_t replicas = TRY(integer_or_one(config, job::replicas_key));
  if (stages * replicas > most_local_ranks) {
    return fail(Code::config,
                "{} stages x {} replicas = {} ranks, but one machine takes at most {}", stages,
                replicas, stages * replicas, most_local_ranks);
  }
  return static_cast<int>(stages * replicas);
}

Result<JobPlan> JobPlan::make(const JobOptions& options, Owned<headrace_config> config, int ranks) {
  JobPlan plan;
  plan.model = TRY(open_model(options));
  TRY(check_has_weights_to_score(options, *plan.model));
  plan.graph = TRY(cli::make<headrace_graph>(headrace_model_graph, plan.model.get()));
  plan.data = TRY(open_data(options, options.data, *plan.model, options.sequence_length));
  if (const auto& path = options.evaluation_data) {
    plan.evaluation_data = TRY(open_evaluation_data(options, *path, *plan.model));
  }

  TRY(choose_optimizer(*config));
  if (options.command == Command::train) {
    TRY(check(headrace_config_set_default(config.get(), "headrace.schedule", "auto")));
  }
  TRY(choose_batch(*config, ranks, headrace_dataset_predictions(plan.data.get())));
  TRY(set_default(*config, "headrace.threads", std::max(usable_cores() / local_ranks(ranks), 1)));
  for (int index = 0; index < headrace_config_notice_count(config.get()); ++index) {
    plan.notices.emplace_back(headrace_config_notice(config.get(), index));
  }

  // The steps follow from the resolved batch size, but a decaying rate resolves only with steps.
  const bool has_total_steps = has(*config, total_steps_key);
  TRY(set_default(*config, total_steps_key, 1));
  plan.config = TRY(cli::make<headrace_config>(headrace_config_resolve, config.get(), ranks));
  plan.data_size = {.rows = headrace_dataset_rows(plan.data.get()),
                    .step_rows = TRY(integer_of(*plan.config, job::batch_key))};
  plan.steps = job::last_step(options, plan.data_size, {});
  plan.has_dynamic_loss_scale = TRY(asks_for_dynamic_loss_scale(*plan.config));
  plan.rate_follows_steps = !has_total_steps && has(*config, "scheduler.type");
  if (!has_total_steps) {
    TRY(plan.set_length(plan.steps));
  }
  TRY(direct_telemetry(options, plan));
  TRY(check_enough_layers(options, plan));
  return plan;
}

Status JobPlan::set_length(std::int64_t last_step) const {
  return check(
      headrace_config_set(config.get(), total_steps_key, std::to_string(last_step).c_str()));
}

}  // namespace headrace::cli
