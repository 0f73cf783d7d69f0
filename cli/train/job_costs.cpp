#include "cli/train/job_costs.hpp"

#include <algorithm>
#include <limits>

#include "base/epochs.hpp"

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

}  // namespace

Status count_layers(const JobOptions& options, const JobPlan& plan) {
  const MicroBatch largest = TRY(largest_micro_batch(options, plan));
  return check(headrace_model_count_bytes(plan.model.get(), plan.config.get(), largest.rows,
                                          largest.positions, plan.graph.get()));
}

Status time_layers(const JobPlan& plan, const headrace_config& config) {
  TRY(check(headrace_model_set_labelled_share(plan.model.get(), plan.rows.labelled_share)));
  const std::int64_t rows = TRY(integer_of(*plan.config, micro_batch_key));
  return check(headrace_model_measure(plan.model.get(), &config, std::min(rows, plan.rows.count),
                                      plan.rows.mean_length, plan.graph.get()));
}

}  // namespace headrace::cli
