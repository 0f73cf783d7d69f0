#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// Normalizes each of a row's groups, such as attention's heads, with the one weight.
struct RmsNorm {
  ParameterId weight;
  std::int64_t groups;
  float epsilon;

  [[nodiscard]] Traits traits() const {
    return {.parameters = {weight},
            .saved_columns = groups,
            .inputs_read = InputsRead::always,
            .is_cheap = true,
            .settings = {groups}};
  }

  Status forward(const Context& context, const Output& output) const {
    return context.kernels.rms_norm(context.pass, arguments(context), epsilon, output);
  }

  Status backward_inputs(const Context& context, const Rows& gradient,
                         std::span<const Output> outputs) const {
    return context.kernels.rms_norm_input_gradient(context.pass, arguments(context), gradient,
                                                   outputs[0]);
  }

  Status backward_weights(const Context& context, const Rows& gradient) const {
    const Rows sums = context.pass.gradient(weight, 1, gradient.columns / groups);
    return context.kernels.add_rms_norm_weight_gradient(context.pass, arguments(context), gradient,
                                                        sums);
  }

 private:
  [[nodiscard]] RmsNormArguments arguments(const Context& context) const {
    const Rows& input = context.inputs[0];
    return {input, context.saved, context.pass.values(weight, 1, input.columns / groups)};
  }
};

}  // namespace headrace::models::spec
