#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// Adds a table's row for each position.
struct Positions {
  ParameterId table;
  std::int64_t positions;

  // The table may also be a linear operation's weight. Unless both put its gradient off, splitting
  // a backward would change the order of that sum.
  [[nodiscard]] Traits traits() const {
    return {.parameters = {table}, .defers_weights = true, .needs_positions = true};
  }

  Status forward(const Context& context, const Output& output) const {
    const Pass& pass = context.pass;
    const std::int64_t end = pass.first_position + pass.length;
    if (end > positions) {
      return fail(Code::argument, "a row has {} tokens, but the model has only {} positions", end,
                  positions);
    }
    const Rows rows =
        pass.values(table, end, output.rows.columns).some_rows(pass.first_position, pass.length);
    return context.kernels.add_to_samples(pass, context.inputs[0], rows, output);
  }

  static Status backward_inputs(const Context& context, const Rows& gradient,
                                std::span<const Output> outputs) {
    return context.kernels.copy(context.pass, gradient, outputs[0]);
  }

  Status backward_weights(const Context& context, const Rows& gradient) const {
    const Pass& pass = context.pass;
    return context.kernels.add_sample_sums(pass, gradient,
                                           pass.gradient(table, pass.length, gradient.columns));
  }
};

}  // namespace headrace::models::spec
