#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "pipeline/run_context.hpp"
#include "state/shard_stream.hpp"
#include "step/optimizer.hpp"

namespace headrace {

// An update that the host's own optimizer applies.
class UpdateWork final : public Work {
 public:
  struct Shard {
    StagedShard* staged;
    const Parameter* parameter;
    Tensor gradient;
    bool has_gradient;
  };

  // Which of an update's items this is.
  struct Part {
    int index = 0;
    int count = 1;
  };

  UpdateWork(const RunContext& run, Readback& readback, std::vector<Shard> shards, Part part,
             double rate)
      : Work(run.request, run.plan, run.state.tally.metrics, readback),
        compute_(run.compute),
        optimizer_(*run.state.store.optimizer_state()),
        shards_(std::move(shards)),
        part_(part),
        rate_(rate) {}

  static constexpr const char* expected = "an update";
  static bool includes(WorkKind kind) { return kind == WorkKind::update; }

  [[nodiscard]] WorkKind kind() const override { return WorkKind::update; }
  [[nodiscard]] bool is_boundary() const override { return true; }
  [[nodiscard]] std::string describe() const override {
    return fmt::format("the update of step {}", plan().step + 1);
  }

  [[nodiscard]] Part part() const { return part_; }
  [[nodiscard]] double learning_rate() const { return rate_; }
  [[nodiscard]] int shard_count() const { return static_cast<int>(shards_.size()); }

  [[nodiscard]] std::optional<double> reported_rate() const { return reported_rate_; }

  Status report_rate(double rate) {
    if (!std::isfinite(rate) || rate < 0) {
      return fail(Code::argument, "a learning rate cannot be {}", rate);
    }
    reported_rate_ = rate;
    return {};
  }

  Result<const Shard*> shard(int index) const {
    if (index < 0 || index >= shard_count()) {
      return fail(Code::argument, "there is no shard {} among {}", index, shard_count());
    }
    return &shards_[index];
  }

  Result<const Tensor*> state(int index, std::string_view name, DType dtype);

  Result<const Tensor*> whole_state(int index, std::string_view name, const Layout& layout) {
    return optimizer_.whole_state(TRY(shard(index))->staged->segment.parameter, name, layout);
  }

 private:
  const DeviceContext& compute_;
  OptimizerState& optimizer_;
  std::vector<Shard> shards_;
  Part part_;
  double rate_;
  std::optional<double> reported_rate_;
};

// Changes the weights, by the engine's optimizer or through the host's, and gives the rate that it
// used.
Task<double> run_update(const RunContext& run, Readback& readback, const OptimizerStep& update);

}  // namespace headrace
