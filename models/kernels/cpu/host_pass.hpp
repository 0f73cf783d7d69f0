// What the CPU's kernels share. They compute f32 matrices, tile by tile.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/hash.hpp"
#include "models/kernels/cpu/workspace.hpp"
#include "models/kernels/kernels.hpp"

namespace headrace::models::cpu {

// A pass, and the threads and memory that compute it.
struct HostPass : Pass {
  Workspace& workspace;

  [[nodiscard]] const SimdKernels& simd() const { return workspace.simd; }

  [[nodiscard]] std::int64_t token_id(std::int64_t token) const {
    return static_cast<const std::int64_t*>(token_ids.data)[token];
  }
  [[nodiscard]] std::int64_t target_class(std::int64_t token) const {
    const std::int64_t place = target_places.data != nullptr ? target_places[token] : token;
    return static_cast<const std::int64_t*>(target_classes.data)[place];
  }

  // A sample's rows, and some of their columns.
  [[nodiscard]] Tile sample_tile(std::int64_t sample, std::int64_t first_column,
                                 std::int64_t columns) const {
    const std::int64_t first = first_token(sample);
    return {first, first_token(sample + 1) - first, first_column, columns};
  }

  struct TokenPlace {
    std::int64_t sample;
    std::int64_t position;
  };

  [[nodiscard]] TokenPlace place_of(std::int64_t token) const {
    if (!is_packed()) {
      return {token / length, first_position + token % length};
    }
    const auto* offsets = static_cast<const std::int64_t*>(packing.offsets.data);
    const std::int64_t sample = std::upper_bound(offsets, offsets + samples, token) - offsets - 1;
    return {sample, token - offsets[sample]};
  }

  [[nodiscard]] std::int64_t first_token(std::int64_t sample) const {
    return is_packed() ? packing.offsets[sample] : sample * length;
  }

  // The key of one of a sample's tokens or heads.
  [[nodiscard]] std::uint64_t random_key(std::uint64_t salt, std::int64_t sample,
                                         std::int64_t part) const {
    return mix(mix(random_keys[sample], salt), static_cast<std::uint64_t>(part));
  }
};

inline Matrix matrix_of(const Rows& rows) {
  return {static_cast<float*>(rows.data), rows.rows, rows.columns, rows.stride};
}

template <typename Narrow>
MatrixOf<const Narrow> narrow_matrix_of(const Rows& rows) {
  return {static_cast<const Narrow*>(rows.data), rows.rows, rows.columns, rows.stride};
}

inline void copy_as_floats(const SimdKernels& simd, const Rows& from, Matrix to) {
  if (from.dtype == DType::bf16) {
    simd.widen(narrow_matrix_of<BFloat16>(from), to);
  } else if (from.dtype == DType::f16) {
    simd.widen_half(narrow_matrix_of<Float16>(from), to);
  } else {
    simd.copy(matrix_of(from), to);
  }
}

// Is told of each tile of a result as soon as it is written, on the thread that wrote it, so that
// an epilogue finds the tile in the cache.
using OnTile = std::function<void(const Tile&)>;

}  // namespace headrace::models::cpu
