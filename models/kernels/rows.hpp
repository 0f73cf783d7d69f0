// Plain data that describes work on any device. GPU kernels include this too, so it stays light.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/indices.hpp"

namespace headrace::models {

// A row-major matrix of f32 or bf16, or a frozen weight of f16. Activations have a row for each
// token.
struct Rows {
  void* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t stride = 0;  // In elements.
  DType dtype = DType::f32;

  static constexpr Rows dense(const void* data, std::int64_t rows, std::int64_t columns,
                              DType dtype = DType::f32) {
    return {const_cast<void*>(data), rows, columns, columns, dtype};
  }

  [[nodiscard]] constexpr void* at(std::int64_t row, std::int64_t column) const {
    const auto element_bytes = static_cast<std::int64_t>(dtype == DType::f32 ? 4 : 2);
    return static_cast<std::byte*>(data) + (row * stride + column) * element_bytes;
  }

  [[nodiscard]] constexpr Rows some_rows(std::int64_t first, std::int64_t count) const {
    return {at(first, 0), count, columns, stride, dtype};
  }

  [[nodiscard]] constexpr Rows some_columns(std::int64_t first, std::int64_t count) const {
    return {at(0, first), rows, count, stride, dtype};
  }
};

// An operation on each value by itself, as a kernel's epilogue takes it.
struct Pointwise {
  enum class Kind : std::uint8_t {
    gelu,                // Also writes its slopes, if they have data.
    multiply_by_slopes,  // From here on, the values live in the slopes' place.
    dropout,
    scale,  // Multiplies by `factor`.
  };

  Kind kind = Kind::gelu;
  Rows slopes;
  float probability = 0;
  float factor = 1;
  std::uint64_t salt = 0;  // Tells apart the random numbers of one layer's operations.
};

constexpr std::int64_t ignored_class = -100;

struct LossSum {
  double sum = 0;
  double weight = 0;
};

}  // namespace headrace::models
