#pragma once

#include "cli/job_plan.hpp"
#include "cli/loader.hpp"
#include "cli/records.hpp"

namespace headrace::cli {

// This process's share of a job: an engine, and the model's layers loaded into it. Whatever runs
// the engine is collective.
class Rank {
 public:
  // `world` must outlive the rank.
  static Result<Rank> set_up(headrace_world& world, JobPlan plan, Task task);

  // Replaces the engine with a fresh one, whose scheduler ends at another step.
  Status begin_again(const JobOptions& options, std::int64_t last_step);

  [[nodiscard]] const JobPlan& plan() const { return plan_; }

  [[nodiscard]] const headrace_engine& engine() const { return *engine_; }
  [[nodiscard]] headrace_engine& engine() { return *engine_; }

  // One rank speaks and writes for all.
  [[nodiscard]] bool is_speaker() const { return headrace_world_rank(world_) == 0; }

  Status barrier();

  Result<Position> position() const;

  // The signal that asks the job to stop, from the end of the run in which any rank caught it.
  [[nodiscard]] std::optional<int> interruption() const { return interruption_; }

  // As headrace_engine_load, and warns of damaged checkpoints.
  Result<Owned<headrace_checkpoint>> load(const std::string& folder, std::uint32_t flags);

  // Feeds the rest of the pass in which the job is after so many samples.
  Result<Loader> start_pass(headrace_dataset& data, std::int64_t samples);

  // Empty at the end of the pass. The record's `seconds` are left to the caller.
  Result<std::optional<StepRecord>> train_step(const Loader& loader);

  // Over all of `data`, which is one of the plan's.
  Result<Score> evaluate(headrace_dataset& data);

  Status save_model(const std::string& folder);

 private:
  Rank(headrace_world& world, JobPlan plan) : world_(&world), plan_(std::move(plan)) {}

  [[nodiscard]] std::vector<TimerRecord> timers_of(const headrace_result& result) const;
  Status make_engine();
  void print_notices() const;
  Status take_news(const headrace_result& result);

  headrace_world* world_;
  JobPlan plan_;
  Owned<headrace_engine> engine_;
  std::optional<int> interruption_;
};

}  // namespace headrace::cli
