#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "step/run.hpp"
#include "wire/agreement.hpp"
#include "wire/manifest.hpp"

namespace headrace {

// The values are those of the HEADRACE_BOUNDARY_ constants.
enum class BoundaryRule : std::uint8_t { automatic, hold, close };

enum class StepOutcome : std::uint8_t { updated, weightless, overflowed };

// Where a run stands in time. It is settled before the first forward, alike on all ranks.
struct RunPlan {
  Mode mode = Mode::training;
  std::int64_t index = 0;
  std::int64_t step = 0;           // Steps counted before this run.
  std::int64_t window_offset = 0;  // Micro-batches a replica that the window held before this run.
  int micro_batches = 0;           // This replica's.
  int longest = 0;                 // The most that any replica has.
  std::vector<int> micro_batches_by_replica;
  bool is_empty = false;  // No replica has any, and no window closes.
  bool is_end_of_data = false;
  bool closes_window = false;

  [[nodiscard]] bool is_boundary(int micro_batch) const {
    return closes_window && micro_batch == micro_batches - 1;
  }
};

// The one owner of time. Whether a run reduces, updates, adjusts the loss scale, advances the
// learning rate or reports a loss is read from here, and nowhere worked out again.
class StepCounter {
 public:
  StepCounter(std::int64_t accumulation_steps, int replicas)
      : accumulation_steps_(accumulation_steps), replicas_(replicas) {}

  void restore(const History& history) { history_ = history; }
  void set_rule(BoundaryRule rule) { rule_ = rule; }
  void set_accumulation_steps(std::int64_t steps) { accumulation_steps_ = steps; }

  [[nodiscard]] std::int64_t accumulation_steps() const { return accumulation_steps_; }
  [[nodiscard]] std::int64_t runs() const { return runs_; }
  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] bool is_window_open() const { return window_.micro_batches > 0; }

  // Whether a training run would close the window, if the data does not end.
  [[nodiscard]] bool would_close(int limit) const;

  // What ranks must have alike for their plans to be alike.
  [[nodiscard]] Terms terms() const;

  RunPlan begin_run(const RunRequest& request, std::span<const Supply> supplies, int replica);
  void end_step(double weight, std::int64_t samples, std::int64_t tokens, StepOutcome outcome);

  // A power of two, no less than the open window's likely weight, given a guess at each of its
  // micro-batches'. Dividing by it gives summed losses the range of a mean, and changes no f32
  // bit. For losses that are means, `mean_loss_factor` asks for DeepSpeed's divisor instead.
  [[nodiscard]] double expected_weight(double guess, bool mean_loss_factor) const;

 private:
  struct Window {
    std::int64_t limits = 0;         // The sum of its runs' limits.
    std::int64_t longest = 0;        // The sum of its runs' largest counts.
    std::int64_t micro_batches = 0;  // Over all replicas.
    bool closing = false;
  };

  BoundaryRule rule_ = BoundaryRule::automatic;
  std::int64_t accumulation_steps_;
  int replicas_;
  std::int64_t runs_ = 0;  // Hosts key caches by it, so not even a checkpoint sets it back.
  History history_;
  Window window_;
};

}  // namespace headrace
