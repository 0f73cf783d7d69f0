#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

struct LayerNorm {
  ParameterId weight;
  ParameterId bias;
  float epsilon;

  [[nodiscard]] Traits traits() const {
    return {.parameters = {weight, bias}, .saved_columns = 2, .inputs_read = InputsRead::always};
  }

  Status forward(const Context& context, const Output& output) const {
    const Rows biases = context.pass.values(bias, 1, output.rows.columns);
    return context.kernels.layer_norm(context.pass, arguments(context), biases, epsilon, output);
  }

  Status backward_inputs(const Context& context, const Rows& gradient,
                         std::span<const Output> outputs) const {
    return context.kernels.layer_norm_input_gradient(context.pass, arguments(context), gradient,
                                                     outputs[0]);
  }

  Status backward_weights(const Context& context, const Rows& gradient) const {
    const Pass& pass = context.pass;
    if (pass.is_trained(weight)) {
      const Rows sums = pass.gradient(weight, 1, gradient.columns);
      TRY(context.kernels.add_layer_norm_weight_gradient(pass, arguments(context), gradient, sums));
    }
    if (!pass.is_trained(bias)) {
      return {};
    }
    const Rows sums = pass.gradient(bias, 1, gradient.columns);
    return context.kernels.add_column_sums(pass, gradient, sums);
  }

 private:
  [[nodiscard]] NormArguments arguments(const Context& context) const {
    const Rows& input = context.inputs[0];
    return {input, context.saved, context.pass.values(weight, 1, input.columns)};
  }
};

}  // namespace headrace::models::spec
