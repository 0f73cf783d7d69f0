#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// Causal attention, whose input has the queries, keys and values side by side.
struct Attention {
  std::int64_t heads;
  float scale;
  float dropout;

  [[nodiscard]] Traits traits() const {
    return {.saved_columns = heads,
            .overwrites_inputs = true,
            .needs_positions = true,
            .cost = {.sweeps = 6, .per_position = 9},
            .settings = {heads, dropout > 0}};
  }

  Status forward(const Context& context, const Output& output) const {
    return context.kernels.attention(context.pass, arguments(context), output);
  }

  Status backward_inputs(const Context& context, const Rows& gradient,
                         std::span<const Output> outputs) const {
    return context.kernels.attention_gradient(context.pass, arguments(context), context.result,
                                              gradient, outputs[0]);
  }

  static Status backward_weights(const Context& /*context*/, const Rows& /*gradient*/) {
    return {};
  }

 private:
  [[nodiscard]] AttentionArguments arguments(const Context& context) const {
    return {.input = context.inputs[0],
            .log_sums = context.saved,
            .heads = heads,
            .scale = scale,
            .dropout = context.pass.random_keys.empty() ? 0 : dropout,
            .salt = context.salt};
  }
};

}  // namespace headrace::models::spec
