// Timing a model's layers, so that a schedule and a partition can be planned for this machine.
#pragma once

#include <cstdint>
#include <vector>

#include "models/graph/description.hpp"
#include "models/kernels/backend.hpp"
#include "models/runtime/layer_bytes.hpp"

namespace headrace::models {

// One layer's, for one micro-batch. A backward that is not split counts as an input half.
struct LayerCosts {
  double forward_seconds = 0;
  double backward_input_seconds = 0;
  double backward_weight_seconds = 0;

  bool operator==(const LayerCosts&) const = default;
};

constexpr std::int64_t most_timing_bytes = 512 << 20;

// The costs of each layer of a finished model, with all but its base weights trained. `threads` are
// the back end's, if it is the CPU. A layer that is too large to time quickly, or whose weights and
// gradients take more than `room`, is priced by the time of a slice of its largest product.
Result<std::vector<LayerCosts>> measure_layers(const Description& model, MicroBatchSize size,
                                               Backend& backend, int threads,
                                               std::int64_t room = most_timing_bytes);

// The room in which timing never sets the peak of a job on so many ranks: one rank's share of the
// weights and gradients.
[[nodiscard]] std::int64_t room_for_timing(const Description& model, std::int64_t ranks);

// The same from the layers' arithmetic alone, at so many floating-point operations a second.
Result<std::vector<LayerCosts>> estimate_layers(const Description& model, MicroBatchSize size,
                                                double speed);

}  // namespace headrace::models
