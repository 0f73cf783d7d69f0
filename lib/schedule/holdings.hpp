// What a stage holds as it goes through its order.
#pragma once

#include <span>
#include <vector>

#include "schedule/generators.hpp"

namespace headrace {

// The bytes of one micro-batch in one chunk.
struct ChunkHolding {
  double held = 0;      // From the forward until the backward ends.
  double restored = 0;  // More, while a backward recomputes.
  double put_off = 0;   // More, from an input half to its weight half.
  bool splits = false;  // If not, the input half is the whole backward.
};

// One stage's order, less its repetitions. A long run passes through few different states, so its
// peak is quick to find for any sizes of the chunks.
class Holdings {
 public:
  // For each stage, in a run of `micro_batches`.
  [[nodiscard]] static std::vector<Holdings> of(const Strategy& strategy, int micro_batches);

  // The stage's chunks count from 0, in the model's order.
  [[nodiscard]] double peak(std::span<const ChunkHolding> chunks) const;
  [[nodiscard]] int most_held(int chunk) const { return most_held_[chunk]; }
  [[nodiscard]] std::size_t size() const { return steps_.size(); }

 private:
  // A state is how many micro-batches each chunk holds, before and after their input halves.
  struct Step {
    ActionKind kind = ActionKind::forward;
    int chunk = 0;
    int from = 0;
    int to = 0;
  };

  Holdings(std::span<const Action> order, std::span<const int> chunks, double scale);

  std::vector<Step> steps_;  // Each leaves state 0, or one that an earlier step has reached.
  int states_ = 1;
  std::vector<int> most_held_;
  double scale_;  // Above 1 if only a part of a run that holds ever more was looked at.
};

}  // namespace headrace
