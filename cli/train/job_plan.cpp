#include "cli/train/job_plan.hpp"

#include <algorithm>
#include <array>

#include "base/epochs.hpp"
#include "base/out_folder.hpp"
#include "cli/machine.hpp"
#include "cli/terminal.hpp"
#include "cli/train/job_defaults.hpp"
#include "cli/train/job_model.hpp"

namespace headrace::cli {
namespace {

Status check_has_weights(const JobOptions& options, const headrace_model& model) {
  if (options.command == Command::train || options.checkpoint || options.random_weights ||
      headrace_model_has_weights(&model) != 0) {
    return {};
  }
  return fail(Code::argument, "{} has no weights; give a trained model such as OUT/model{}",
              options.model,
              options.command == Command::evaluate
                  ? ", or --checkpoint, or --random-weights to score an untrained one"
                  : "");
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
  const std::string trace = std::filesystem::path(options.out) / out_folder::trace_name;
  if (TRY(integer_of(config, "headrace.trace_steps")) > 0) {
    TRY(check(
        headrace_config_set_default(&config, "headrace.trace_path", in_quotes(trace).c_str())));
  }
  if (TRY(integer_of(config, "wall_clock_breakdown")) != 0) {
    // Even a short job should show its timers.
    constexpr std::int64_t usual_interval = 10;
    const DataSize size{.rows = plan.rows.count, .step_rows = TRY(integer_of(config, batch_key))};
    const std::int64_t steps =
        last_step_of({.steps = options.steps, .epochs = options.epochs}, size, {});
    TRY(set_default(config, "steps_per_print", std::clamp<std::int64_t>(steps, 1, usual_interval)));
  }
  // A wait that outlasts the peer timeout is for a rank that is alive but slow.
  const char* timeout =
      TRY(get<const char*>(headrace_config_get_text, &config, "headrace.peer_timeout_seconds"));
  return check(headrace_config_set_default(&config, "headrace.wait_warning_seconds",
                                           std::string(timeout).c_str()));
}

Status check_enough_layers(const JobOptions& options, const JobPlan& plan) {
  const std::int64_t stages = TRY(integer_of(*plan.config, stages_key));
  const int layers = headrace_graph_layer_count(plan.graph.get());
  if (stages > layers) {
    return fail(Code::config, "{} stages are more than the {} layers of the model in {}", stages,
                layers, options.model);
  }
  return {};
}

// `plan` has its model and its data.
Result<JobPlan> complete_plan(JobPlan plan, const JobOptions& options,
                              Owned<headrace_config> config, int ranks) {
  plan.graph = TRY(make<headrace_graph>(headrace_model_graph, plan.model.get()));
  if (plan.data) {
    plan.rows = facts_of(*plan.data);
  }
  const bool has_rows = options.command != Command::generate;
  TRY(choose_optimizer(*config, options, *plan.model));
  TRY(options.command == Command::train ? choose_for_training(*config, options) : Status());
  TRY(choose_batch(*config, ranks, has_rows ? &plan.rows : nullptr));
  TRY(set_default(*config, "headrace.threads", std::max(usable_cores() / local_ranks(ranks), 1)));
  for (int index = 0; index < headrace_config_notice_count(config.get()); ++index) {
    plan.notices.emplace_back(headrace_config_notice(config.get(), index));
  }

  if (options.command != Command::train) {
    // Without one, the engine plans no room for gradients, moments or stashes.
    TRY(check(headrace_config_set(config.get(), "optimizer", "null")));
    TRY(check(headrace_config_set(config.get(), "scheduler", "null")));
  }

  plan.config = TRY(make<headrace_config>(headrace_config_resolve, config.get(), ranks));
  TRY(direct_telemetry(options, plan));
  TRY(check_enough_layers(options, plan));
  return plan;
}

}  // namespace

Result<int> ranks_wanted(const headrace_config& config) {
  const std::int64_t stages = TRY(integer_or_one(config, stages_key));
  const std::int64_t replicas = TRY(integer_or_one(config, replicas_key));
  if (stages * replicas > most_local_ranks) {
    return fail(Code::config,
                "{} stages x {} replicas = {} ranks, but one machine takes at most {}", stages,
                replicas, stages * replicas, most_local_ranks);
  }
  return static_cast<int>(stages * replicas);
}

Result<JobPlan> JobPlan::make(const JobOptions& options, Owned<headrace_config> config, int ranks) {
  JobPlan plan;
  TRY(check_adapter_settings(options, *config));
  plan.model = TRY(open_model(options, *config));
  TRY(check_has_weights(options, *plan.model));
  if (options.command != Command::generate && options.data.empty()) {
    plan.rows = TRY(assume_rows(options, *plan.model));
  } else if (options.command != Command::generate) {
    plan.data = TRY(open_data(options, *plan.model));
    plan.evaluation_data = TRY(open_evaluation_data(options, *plan.model));
  }
  return complete_plan(std::move(plan), options, std::move(config), ranks);
}

Status JobPlan::share_files(const JobOptions& options, headrace_world& world) {
  model = TRY(open_model(options, *config, &world));
  for (headrace_dataset* each : {data.get(), evaluation_data.get()}) {
    if (each != nullptr) {
      TRY(check(headrace_dataset_share(each, &world)));
    }
  }
  return {};
}

Result<JobPlan> JobPlan::make_from_shared(const JobOptions& options, Owned<headrace_config> config,
                                          headrace_world& world) {
  JobPlan plan;
  plan.model = TRY(open_model(options, *config, &world));
  if (options.command != Command::generate) {
    plan.data = TRY(cli::make<headrace_dataset>(headrace_dataset_open_shared, &world));
  }
  if (plan.data && options.evaluation_data) {
    plan.evaluation_data = TRY(cli::make<headrace_dataset>(headrace_dataset_open_shared, &world));
  }
  return complete_plan(std::move(plan), options, std::move(config), headrace_world_size(&world));
}

Result<Owned<headrace_engine>> JobPlan::make_engine(headrace_world& world) const {
  Owned<headrace_engine> engine =
      TRY(cli::make<headrace_engine>(headrace_engine_new, &world, config.get(), graph.get()));
  TRY(check(headrace_model_attach(model.get(), engine.get(), config.get())));
  TRY(check(headrace_world_barrier(&world)));
  return engine;
}

void JobPlan::print_notices() const {
  std::vector<std::string> all = notices;
  for (int index = 0; index < headrace_model_notice_count(model.get()); ++index) {
    all.emplace_back(headrace_model_notice(model.get(), index));
  }
  for (const std::string& notice : all) {
    print_note(notice);
  }
}

Status note_fetching(headrace_world& world) {
  const std::int64_t own = headrace_world_fetched_bytes(&world);
  std::array<std::int64_t, 2> totals{own > 0 ? 1 : 0, own};
  const std::int64_t count = std::ssize(totals);
  DLTensor tensor;
  headrace_tensor_wrap(totals.data(), HEADRACE_DTYPE_I64, 1, &count, &tensor);
  headrace_group* everyone = TRY(get<headrace_group*>(headrace_world_group, &world));
  TRY(check(headrace_group_all_reduce(everyone, &tensor, HEADRACE_REDUCE_SUM)));
  if (const auto [ranks, bytes] = totals; ranks > 0 && headrace_world_rank(&world) == 0) {
    print_note(fmt::format("rank 0 has sent {:.2f} MB of the model to {} without its files",
                           static_cast<double>(bytes) / 1e6,
                           ranks == 1 ? "a rank" : fmt::format("{} ranks", ranks)));
  }
  return {};
}

}  // namespace headrace::cli
