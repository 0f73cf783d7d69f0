#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// Rotary positions. A rotation's transpose is its inverse, so the backward needs no input.
struct Rotary {
  std::vector<float> frequencies;  // One for each pair of a head's columns.
  float scale;

  static Traits traits() { return {.needs_positions = true}; }

  Status forward(const Context& context, const Output& output) const {
    return context.kernels.rotate(context.pass, context.inputs[0], {frequencies, scale}, output);
  }

  Status backward_inputs(const Context& context, const Rows& gradient,
                         std::span<const Output> outputs) const {
    const RotaryArguments back{.frequencies = frequencies, .scale = scale, .is_inverse = true};
    return context.kernels.rotate(context.pass, gradient, back, outputs[0]);
  }

  static Status backward_weights(const Context& /*context*/, const Rows& /*gradient*/) {
    return {};
  }
};

}  // namespace headrace::models::spec
