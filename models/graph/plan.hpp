// Where each of a layer's matrices lies, and the way that each gradient takes.
//
// A forward keeps only what the backward reads and cannot cheaply compute again. A backward writes
// over what it has used up in the stash wherever it can.
#pragma once

#include <cstdint>
#include <vector>

#include "models/graph/fusion.hpp"
#include "models/kernels/backend.hpp"

namespace headrace::models {

enum class Block : std::uint8_t {
  none,
  forward_scratch,  // Through the forward only.
  stash,            // From the forward to the end of the backward.
  weight_stash,     // From a backward's input half to its weight half.
  scratch,          // Through the input half only.
  output_gradient,  // These two are the caller's matrices.
  input_gradient,
};

// A matrix's place in a block of memory that holds several, each with a row for each token.
struct Slot {
  Block block = Block::none;
  std::int64_t bytes_before = 0;  // For each token.
  std::int64_t columns = 0;
  std::int64_t stride = 0;
  DType dtype = DType::f32;
};

// Where a kernel of the backward writes its share of a value's gradient.
struct GradientWrite {
  ValueId value = layer_input;
  Slot target;
  Slot addend;                    // The sum of the shares so far, if there are any.
  bool undoes_pointwise = false;  // Whether it also does the backward of the value's epilogue.
};

struct GradientCopy {
  Slot source;
  GradientWrite write;
};

struct PlannedStep : Step {
  Slot saved;
  std::vector<Slot> slopes;   // One for each pointwise operation.
  Slot output;                // The last step's is not used if the caller gives an output.
  bool keeps_result = false;  // Whether the backward finds the operation's own result there.

  Slot recomputed;  // If it is in a block, the backward first computes the output again, there.
  std::vector<GradientCopy> copies;  // They begin its backward. Most steps need none.
  Slot gradient;                     // Of the operation's own result, without the epilogue.
  std::vector<GradientWrite> input_gradients;
};

struct LayerPlan {
  std::vector<PlannedStep> steps;
  Slot loss_saved;
  GradientWrite loss_gradient;

  // For each token. The stash ends with the last step's output.
  std::int64_t stash_bytes = 0;
  std::int64_t weight_stash_bytes = 0;
  std::int64_t scratch_bytes = 0;
  std::int64_t forward_scratch_bytes = 0;

  // Without that output, if the caller has a matrix for it.
  [[nodiscard]] std::int64_t stash_bytes_beside(bool has_output) const {
    return has_output ? steps.back().output.bytes_before : stash_bytes;
  }
};

LayerPlan make_plan(const spec::Layer& layer, DType input_dtype, const Geometry& geometry);

}  // namespace headrace::models
