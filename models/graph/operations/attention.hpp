#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// Causal attention. Its inputs are the queries, keys and values, or one with the three side by
// side.
struct Attention {
  std::int64_t heads;
  float scale;
  float dropout;
  std::int64_t window = 0;

  [[nodiscard]] Traits traits() const {
    return {.saved_columns = heads,
            .inputs_read = InputsRead::always,
            .overwrites_inputs = true,
            .needs_positions = true,
            .cost = {.sweeps = 6, .per_position = 9},
            .settings = {heads, dropout > 0, window}};
  }

  Status forward(const Context& context, const Output& output) const {
    const Pass& pass = context.pass;
    AttentionArguments attention = arguments(context);
    if (pass.cache) {
      const std::int64_t width = attention.keys.columns;
      const Rows cache = TRY(pass.cache(context.salt, 2 * width));
      const Rows newest = cache.some_rows(pass.first_position, pass.length);
      TRY(context.kernels.copy(pass, attention.keys, {newest.some_columns(0, width)}));
      TRY(context.kernels.copy(pass, attention.values, {newest.some_columns(width, width)}));
      if (pass.first_position > 0) {
        const std::int64_t seen = window > 0 && window < cache.rows ? window : cache.rows;
        const Rows visible = cache.some_rows(cache.rows - seen, seen);
        attention.keys = visible.some_columns(0, width);
        attention.values = visible.some_columns(width, width);
        return context.kernels.attend_to_cache(pass, attention, output);
      }
    }
    return context.kernels.attention(pass, attention, output);
  }

  Status backward_inputs(const Context& context, const Rows& gradient,
                         std::span<const Output> outputs) const {
    const AttentionParts gradients =
        outputs.size() == 1 ? thirds_of(outputs[0].rows)
                            : AttentionParts{outputs[0].rows, outputs[1].rows, outputs[2].rows};
    TRY(context.kernels.attention_gradient(context.pass, arguments(context), context.result,
                                           gradient, gradients));
    for (const Output& output : outputs) {
      TRY(context.kernels.finish(context.pass, output));
    }
    return {};
  }

  static Status backward_weights(const Context& /*context*/, const Rows& /*gradient*/) {
    return {};
  }

 private:
  static AttentionParts thirds_of(const Rows& rows) {
    const std::int64_t width = rows.columns / 3;
    return {rows.some_columns(0, width), rows.some_columns(width, width),
            rows.some_columns(2 * width, width)};
  }

  [[nodiscard]] AttentionArguments arguments(const Context& context) const {
    const std::span<const Rows> inputs = context.inputs;
    AttentionArguments attention{inputs.size() == 1
                                     ? thirds_of(inputs[0])
                                     : AttentionParts{inputs[0], inputs[1], inputs[2]}};
    attention.log_sums = context.saved;
    attention.heads = heads;
    attention.window = window;
    attention.scale = scale;
    attention.dropout = context.pass.random_keys.empty() ? 0 : dropout;
    attention.salt = context.salt;
    return attention;
  }
};

}  // namespace headrace::models::spec
