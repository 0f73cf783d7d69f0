// Timing a model's layers, so that a schedule and a partition can be planned for this machine.
#pragma once

#include <cstdint>
#include <vector>

#include "models/graph/description.hpp"
#include "models/kernels/backend.hpp"

namespace headrace::models {

struct MicroBatchSize {
  std::int64_t samples = 0;
  std::int64_t length = 0;
  double labelled_share = 1;

  [[nodiscard]] std::int64_t tokens() const { return samples * length; }
};

// One layer's, for one micro-batch. A backward that is not split counts as an input half.
struct LayerCosts {
  double forward_seconds = 0;
  double backward_input_seconds = 0;
  double backward_weight_seconds = 0;
  std::int64_t activation_bytes = 0;  // The most that it holds between forward and weight half.

  bool operator==(const LayerCosts&) const = default;
};

// The costs of each layer of a finished model, with all but its base weights trained. `threads` are
// the back end's, if it is the CPU.
Result<std::vector<LayerCosts>> measure_layers(const Description& model, MicroBatchSize size,
                                               Backend& backend, int threads);

}  // namespace headrace::models
