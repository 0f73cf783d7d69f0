#pragma once

#include "cli/train/job_plan.hpp"
#include "cli/train/loader.hpp"
#include "job/trainer.hpp"

namespace headrace::cli {

// This process's share of a job: an engine, and the model's layers loaded into it. Whatever runs
// the engine is collective.
class Rank final : public job::Trainer {
 public:
  // `world` and `options` must outlive the rank.
  static Result<Rank> set_up(headrace_world& world, const JobOptions& options, JobPlan plan);

  [[nodiscard]] const JobPlan& plan() const { return plan_; }
  [[nodiscard]] const headrace_engine& engine() const { return *engine_; }
  [[nodiscard]] headrace_engine& engine() { return *engine_; }

  // The signal that asks the job to stop, from the end of the run in which any rank caught it.
  [[nodiscard]] std::optional<int> stop_signal() const { return stop_signal_; }

  Status load_weights(const std::string& folder);

  // Feeds the rest of a pass.
  Result<Loader> start_pass(headrace_dataset& data, job::DataPosition next);

  // Empty at the end of the pass. The record's `seconds` are left to the job.
  Result<std::optional<job::StepRecord>> train_step(const Loader& loader);

  // Over all of `data`, which is one of the plan's.
  Result<job::Score> score(headrace_dataset& data);

  [[nodiscard]] bool is_rank_zero() const override { return headrace_world_rank(world_) == 0; }
  Status barrier() override;
  Result<job::JobIdentity> identity() const override;
  Result<job::Entries> layout() const override;
  [[nodiscard]] job::DataSize data_size() const override { return plan_.data_size; }
  [[nodiscard]] bool may_skip_steps() const override { return plan_.has_dynamic_loss_scale; }
  Result<job::Position> position() const override;
  Result<std::int64_t> skipped_steps() const override { return counter("skipped_steps"); }
  Result<std::optional<job::LoadedCheckpoint>> load(const std::string& folder,
                                                    bool is_optional) override;
  Status begin_save(const std::string& folder, std::string_view blob) override;
  Status await_save() override;
  Status set_last_step(std::int64_t step, const std::string& folder) override;
  Result<job::Score> evaluate() override { return score(*plan_.evaluation_data); }
  Result<bool> weights_give_finite_loss() override;
  Status save_model(const std::string& folder) override;
  Status save_adapter(const std::string& folder) override;
  [[nodiscard]] std::optional<std::string> stop_reason() const override;

 private:
  Rank(headrace_world& world, const JobOptions& options, JobPlan plan)
      : world_(&world), options_(&options), plan_(std::move(plan)) {}

  void take_news(const headrace_result& result);
  Result<std::int64_t> counter(const char* name) const;
  Result<Owned<headrace_checkpoint>> load_with(const std::string& folder, std::uint32_t flags);
  [[nodiscard]] std::vector<job::TimerRecord> timers_of(const headrace_result& result) const;

  headrace_world* world_;
  const JobOptions* options_;
  JobPlan plan_;
  Owned<headrace_engine> engine_;
  std::optional<int> stop_signal_;
};

}  // namespace headrace::cli
