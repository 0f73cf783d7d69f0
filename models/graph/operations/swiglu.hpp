#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// silu(gate) * up, of its two inputs.
struct SwiGlu {
  static Traits traits() {
    return {.inputs_read = InputsRead::always,
            .overwrites_inputs = true,
            .is_cheap = true,
            .cost = {.sweeps = 2}};
  }

  static Status forward(const Context& context, const Output& output) {
    return context.kernels.swiglu(context.pass, context.inputs[0], context.inputs[1], output);
  }

  static Status backward_inputs(const Context& context, const Rows& gradient,
                                std::span<const Output> outputs) {
    TRY(context.kernels.swiglu_gradient(context.pass, context.inputs[0], context.inputs[1],
                                        gradient, outputs[0].rows, outputs[1].rows));
    TRY(context.kernels.finish(context.pass, outputs[0]));
    return context.kernels.finish(context.pass, outputs[1]);
  }

  static Status backward_weights(const Context& /*context*/, const Rows& /*gradient*/) {
    return {};
  }
};

}  // namespace headrace::models::spec
