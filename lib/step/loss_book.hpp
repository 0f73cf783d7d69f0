#pragma once

#include <span>

#include "base/exact_sum.hpp"
#include "graph/assignment.hpp"
#include "mesh/connections.hpp"
#include "step/run.hpp"
#include "wire/bundle.hpp"

namespace headrace {

Status check_loss_weight(double weight);

// The losses of a window or an evaluation, as running totals: its size does not grow with theirs.
// Only the last stage writes in it.
class LossBook {
 public:
  // Gives the micro-batch's loss with its terms added, whose sums must be known.
  MicroBatchLoss record(MicroBatchLoss reported, std::span<const LossTerm> terms);

  [[nodiscard]] ExactSum weight() const;
  [[nodiscard]] ExactSum loss() const;

  // Totals the books of the last stage's replicas, tells the other stages if `broadcast`, and fills
  // in the weight and the loss on the ranks that then know them. The others do not wait.
  Task<> publish(const Assignment& assignment, Connections& connections, bool broadcast,
                 RunResult& result) const;

 private:
  NamedSums sums_;
};

}  // namespace headrace
