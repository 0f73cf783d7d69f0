#pragma once

#include <optional>

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

struct Linear {
  ParameterId weight;
  std::optional<ParameterId> bias;
  bool is_transposed;  // The weight is [outputs, inputs], as an embedding's table is.

  // Its weight's gradient is too quick to be worth the memory that putting it off takes.
  bool is_low_rank = false;

  std::optional<Quantization> quantization;  // Of the weight.

  [[nodiscard]] Traits traits() const {
    return {
        .parameters = bias ? std::vector{weight, *bias} : std::vector{weight},
        .inputs_read = InputsRead::for_weights,
        .defers_weights = !is_low_rank,
        .cost = {.sweeps = 0, .per_input = 6},
        .settings = {is_transposed, quantization ? static_cast<std::int64_t>(*quantization) : -1}};
  }

  Status forward(const Context& context, const Output& output) const {
    const std::int64_t width = output.rows.columns;
    const Rows biases = bias ? context.pass.values(*bias, 1, width) : Rows{};
    return context.kernels.matmul(context.pass, context.inputs[0], factor(context, width), biases,
                                  output);
  }

  Status backward_inputs(const Context& context, const Rows& gradient,
                         std::span<const Output> outputs) const {
    const Weight transposed = factor(context, gradient.columns).transposed();
    return context.kernels.matmul(context.pass, gradient, transposed, {}, outputs[0]);
  }

  Status backward_weights(const Context& context, const Rows& gradient) const {
    const Pass& pass = context.pass;
    if (pass.is_trained(weight)) {
      const Rows& left = is_transposed ? gradient : context.inputs[0];
      const Rows& right = is_transposed ? context.inputs[0] : gradient;
      TRY(context.kernels.add_outer_products(pass, left, right,
                                             pass.gradient(weight, left.columns, right.columns)));
    }
    // Second, since the product has brought the gradient into the cache.
    if (bias && pass.is_trained(*bias)) {
      const Rows sums = pass.gradient(*bias, 1, gradient.columns);
      TRY(context.kernels.add_column_sums(pass, gradient, sums));
    }
    return {};
  }

 private:
  // The weight as [inputs, outputs].
  [[nodiscard]] Weight factor(const Context& context, std::int64_t outputs) const {
    const std::int64_t inputs = context.inputs[0].columns;
    if (quantization) {
      const void* memory = context.pass.parameters[weight].values;
      return {.id = weight,
              .is_transposed = true,
              .quantized = QuantizedRows::whole(*quantization, memory, outputs, inputs)};
    }
    if (is_transposed) {
      return {weight, context.pass.values(weight, outputs, inputs), true};
    }
    return {weight, context.pass.values(weight, inputs, outputs)};
  }
};

}  // namespace headrace::models::spec
