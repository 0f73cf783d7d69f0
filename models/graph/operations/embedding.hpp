#pragma once

#include <optional>

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// Looks the pass's token ids up in a table. It has no input.
struct Embedding {
  ParameterId table;
  std::int64_t vocabulary;
  std::optional<std::int64_t> padding;  // A row that gets no gradient from here.

  [[nodiscard]] Traits traits() const { return {.parameters = {table}}; }

  Status forward(const Context& context, const Output& output) const {
    const Rows rows = context.pass.values(table, vocabulary, output.rows.columns);
    return context.kernels.gather(context.pass, rows, output);
  }

  static Status backward_inputs(const Context& /*context*/, const Rows& /*gradient*/,
                                std::span<const Output> /*outputs*/) {
    return {};
  }

  Status backward_weights(const Context& context, const Rows& gradient) const {
    return context.kernels.scatter_add(context.pass, gradient, table, padding);
  }
};

}  // namespace headrace::models::spec
