#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// A copy. No description has one, but fusion adds it to carry an epilogue or to change a dtype.
struct Identity {
  static Traits traits() { return {}; }

  static Status forward(const Context& context, const Output& output) {
    return context.kernels.copy(context.pass, context.inputs[0], output);
  }

  static Status backward_inputs(const Context& context, const Rows& gradient,
                                std::span<const Output> outputs) {
    return context.kernels.copy(context.pass, gradient, outputs[0]);
  }

  static Status backward_weights(const Context& /*context*/, const Rows& /*gradient*/) {
    return {};
  }
};

}  // namespace headrace::models::spec
