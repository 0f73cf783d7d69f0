// One micro-batch on its way through one layer, as operations and kernels see it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "base/result.hpp"
#include "models/kernels/rows.hpp"

namespace headrace::models {

// An index into Description::parameters.
using ParameterId = std::size_t;

// A parameter as one layer sees it.
struct Binding {
  const void* values = nullptr;
  DType dtype = DType::f32;  // Of the values.
  bool is_trained = false;
  float* gradient = nullptr;  // In a backward, if it is trained and its gradient is dense.
};

// Samples of any lengths that lie end to end.
struct Packing {
  Indices offsets;  // Each sample's first token, and last the number of tokens.
  std::int64_t tokens = 0;
};

// The keys and values that one attention has seen while generating, with room for the pass's own:
// `first_position + length` rows. `salt` tells a layer's attentions apart.
using KeyValueCache = std::function<Result<Rows>(std::uint64_t salt, std::int64_t columns)>;

// A forward or a backward. Every pointer is to the device's memory, unless it says not.
struct Pass {
  std::span<const Binding> parameters;  // By ParameterId.
  std::int64_t samples = 0;
  std::int64_t length = 0;   // The tokens in each sample. Of packed ones, none has more.
  bool keeps_state = false;  // Whether a backward will read what this forward stashes.

  // One a sample, in training, in the host's memory. Empty means no dropout.
  std::span<const std::uint64_t> random_keys;

  // The CPU gets i64 that are known to be valid, here and below. A GPU gets any integers before
  // they have been checked, and must only stay within its memory if one is not.
  Indices token_ids;
  Indices target_classes;
  Rows target_values;
  Indices target_places;  // If it has data, token t's class is target_classes[target_places[t]].
  std::int64_t target_count = 0;  // Of target_classes, where there are places.
  Packing packing;                // Without offsets, every sample has `length` tokens.

  // Generating goes on with one sample, which has had this many tokens. It is then one token long.
  std::int64_t first_position = 0;
  KeyValueCache cache;

  // Adds to a table's gradient a row for each of `token_ids`.
  std::function<Status(ParameterId table, const Rows& rows)> add_rows;

  [[nodiscard]] bool is_packed() const { return packing.offsets.data != nullptr; }
  [[nodiscard]] std::int64_t tokens() const {
    return is_packed() ? packing.tokens : samples * length;
  }
  [[nodiscard]] bool is_trained(ParameterId id) const { return parameters[id].is_trained; }

  // The first rows of a parameter, and of its gradient.
  [[nodiscard]] Rows values(ParameterId id, std::int64_t rows, std::int64_t columns) const {
    return Rows::dense(parameters[id].values, rows, columns, parameters[id].dtype);
  }
  [[nodiscard]] Rows gradient(ParameterId id, std::int64_t rows, std::int64_t columns) const {
    return Rows::dense(parameters[id].gradient, rows, columns);
  }
};

}  // namespace headrace::models
