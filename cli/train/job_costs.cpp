#include "cli/train/job_costs.hpp"

#include <algorithm>
#include <limits>

#include "base/epochs.hpp"
#include "base/machine.hpp"

namespace headrace::cli {
namespace {

// Packed records are one row.
struct MicroBatch {
  std::int64_t rows = 0;
  std::int64_t positions = 0;
};

// Among the first `rows` rows. Setting the order here leaves it as the job will set it.
Result<MicroBatch> largest_in(headrace_dataset& data, std::int64_t micro_batch, std::int64_t rows) {
  TRY(check(headrace_dataset_deal(&data, micro_batch, 0, 1)));
  const std::int64_t tokens = TRY(get<std::int64_t>(headrace_dataset_most_tokens, &data, rows));
  const std::int64_t positions =
      headrace_dataset_is_packed(&data) != 0 ? tokens : headrace_dataset_predictions(&data);
  return MicroBatch{tokens / positions, positions};
}

Result<std::int64_t> rows_to_train(const JobOptions& options, const JobPlan& plan) {
  const DataSize size{.rows = plan.rows.count,
                      .step_rows = TRY(integer_of(*plan.config, batch_key))};
  const std::int64_t steps =
      last_step_of({.steps = options.steps, .epochs = options.epochs}, size, {});
  return std::min(steps, std::numeric_limits<std::int64_t>::max() / size.step_rows) *
         size.step_rows;
}

Result<MicroBatch> largest_micro_batch(const JobOptions& options, const JobPlan& plan) {
  const std::int64_t micro_batch = TRY(integer_of(*plan.config, micro_batch_key));
  if (!plan.data) {
    return MicroBatch{micro_batch, plan.rows.mean_length};
  }
  if (options.command != Command::train) {
    return largest_in(*plan.data, micro_batch, plan.rows.count);
  }
  if (!options.in_order) {
    const auto seed = static_cast<std::uint64_t>(TRY(integer_of(*plan.config, "headrace.seed")));
    TRY(check(headrace_dataset_shuffle(plan.data.get(), seed)));
  }
  return largest_in(*plan.data, micro_batch, TRY(rows_to_train(options, plan)));
}

// Collective. Gives every rank's number, in order.
Result<std::vector<std::uint64_t>> numbers_of_all(headrace_world& world, std::uint64_t own) {
  const std::int64_t one = 1;
  const std::int64_t ranks = headrace_world_size(&world);
  std::vector<std::uint64_t> all(ranks);
  DLTensor input;
  DLTensor output;
  headrace_tensor_wrap(&own, HEADRACE_DTYPE_I64, 1, &one, &input);
  headrace_tensor_wrap(all.data(), HEADRACE_DTYPE_I64, 1, &ranks, &output);
  headrace_group* group = TRY(get<headrace_group*>(headrace_world_group, &world));
  TRY(check(headrace_group_all_gather(group, &input, &output)));
  return all;
}

// Collective. The plan's config, with the GPU that the engine will give this rank.
Result<Owned<headrace_config>> config_with_own_gpu(headrace_world& world, const JobPlan& plan) {
  const std::vector<std::uint64_t> machines = TRY(numbers_of_all(world, identify_machine()));
  const auto own = machines.begin() + headrace_world_rank(&world);
  Owned<headrace_config> config = TRY(make<headrace_config>(
      headrace_config_resolve, plan.config.get(), headrace_world_size(&world)));
  TRY(set_default(*config, "headrace.device_index", std::count(machines.begin(), own, *own)));
  return config;
}

}  // namespace

Status count_layers(const JobOptions& options, const JobPlan& plan) {
  const MicroBatch largest = TRY(largest_micro_batch(options, plan));
  return check(headrace_model_estimate_memory(plan.model.get(), plan.config.get(), largest.rows,
                                              largest.positions, plan.graph.get()));
}

Status time_layers(const JobPlan& plan, const headrace_config& config) {
  TRY(check(headrace_model_set_labelled_share(plan.model.get(), plan.rows.labelled_share)));
  const std::int64_t rows = TRY(integer_of(*plan.config, micro_batch_key));
  return check(headrace_model_measure(plan.model.get(), &config, std::min(rows, plan.rows.count),
                                      plan.rows.mean_length, plan.graph.get()));
}

Status time_layers_where_needed(headrace_world& world, const JobPlan& plan) {
  const headrace_config& config = *plan.config;
  const bool is_rank_zero = headrace_world_rank(&world) == 0;
  if (TRY(integer_of(config, stages_key)) == 1) {
    return is_rank_zero ? time_layers(plan, config) : Status();
  }
  if (TRY(uses_gpu(config))) {
    // Ranks that may share a GPU would time each other.
    const bool has_own_gpu = !has(config, "headrace.device_index");
    const Owned<headrace_config> own = TRY(config_with_own_gpu(world, plan));
    const Status timed = is_rank_zero || has_own_gpu ? time_layers(plan, *own) : Status();
    // What is wrong with another rank's GPU is told to all when the engine opens it.
    return is_rank_zero ? timed : Status();
  }
  const std::int64_t threads = TRY(integer_of(config, "headrace.threads"));
  const std::vector<std::uint64_t> kinds = TRY(numbers_of_all(world, identify_processors(threads)));
  // Ranks that are alike leave rank 0 the cores meanwhile.
  const bool are_alike = std::ranges::count(kinds, kinds.front()) == std::ssize(kinds);
  return is_rank_zero || !are_alike ? time_layers(plan, config) : Status();
}

}  // namespace headrace::cli
