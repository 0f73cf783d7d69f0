// The memory that a model's layers take, worked out from their shapes.
#pragma once

#include <cstdint>
#include <vector>

#include "models/graph/description.hpp"
#include "models/kernels/footprint.hpp"

namespace headrace::models {

struct MicroBatchSize {
  std::int64_t samples = 0;
  std::int64_t length = 0;
  double labelled_share = 1;

  [[nodiscard]] std::int64_t tokens() const { return samples * length; }
  Status check() const;
};

// One layer's, for one micro-batch.
struct LayerBytes {
  std::int64_t stash = 0;          // From the forward to the end of the backward.
  std::int64_t output = 0;         // What the next layer reads.
  std::int64_t weight_stash = 0;   // Between the halves of a split backward.
  std::int64_t scratch = 0;        // Shared by a rank's layers, so only the largest counts.
  std::int64_t weight_copies = 0;  // Kept for as long as the job runs.

  // The most that it holds between its forward and its weight half.
  [[nodiscard]] std::int64_t activations() const { return stash + output + weight_stash; }
};

// For each layer of a finished model, with all but its base weights trained. `keeps_copies` is as
// for Backend::keep_weight_copies.
std::vector<LayerBytes> count_layer_bytes(const Description& model, MicroBatchSize size,
                                          const Footprint& footprint, bool keeps_copies);

}  // namespace headrace::models
