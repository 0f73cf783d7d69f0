#pragma once

#include <cstdint>

#include "base/sizes.hpp"
#include "tensor/half.hpp"

namespace headrace::models {

// The floats in a cache line, which is also the widest vector that the kernels use.
constexpr std::int64_t line_floats = 16;

// An odd number of cache lines, so that a column spreads over all of a cache's sets. With rows a
// power of two apart, a matrix product can lose a third of its speed.
constexpr std::int64_t padded_stride(std::int64_t columns) {
  return (divide_rounding_up(columns, line_floats) | 1) * line_floats;
}

// A rectangle within a matrix.
struct Tile {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;
};

// A row-major view. A stride of 0 repeats one row.
template <typename Float>
struct MatrixOf {
  Float* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t stride = 0;

  static MatrixOf dense(Float* data, std::int64_t rows, std::int64_t columns) {
    return {data, rows, columns, columns};
  }
  static MatrixOf padded(Float* data, std::int64_t rows, std::int64_t columns) {
    return {data, rows, columns, padded_stride(columns)};
  }

  [[nodiscard]] Float* row(std::int64_t index) const { return data + index * stride; }
  [[nodiscard]] Tile whole() const { return {0, rows, 0, columns}; }

  [[nodiscard]] MatrixOf part(const Tile& tile) const {
    return {row(tile.first_row) + tile.first_column, tile.rows, tile.columns, stride};
  }
  [[nodiscard]] MatrixOf some_rows(std::int64_t first, std::int64_t count) const {
    return part({first, count, 0, columns});
  }
  [[nodiscard]] MatrixOf some_columns(std::int64_t first, std::int64_t count) const {
    return part({0, rows, first, count});
  }

  operator MatrixOf<const float>() const { return {data, rows, columns, stride}; }
};

using Matrix = MatrixOf<float>;
using ConstMatrix = MatrixOf<const float>;
using NarrowMatrix = MatrixOf<const BFloat16>;
using HalfMatrix = MatrixOf<const Float16>;

template <typename Float>
MatrixOf<Float> part_if_any(MatrixOf<Float> matrix, const Tile& tile) {
  return matrix.data == nullptr ? MatrixOf<Float>{} : matrix.part(tile);
}

// A factor of a product: a matrix, or its transpose.
template <typename Stored>
struct FactorOf {
  Stored stored;
  bool is_transposed = false;

  [[nodiscard]] std::int64_t rows() const { return is_transposed ? stored.columns : stored.rows; }
  [[nodiscard]] std::int64_t columns() const { return transposed().rows(); }
  [[nodiscard]] FactorOf transposed() const { return {stored, !is_transposed}; }

  [[nodiscard]] FactorOf some_rows(std::int64_t first, std::int64_t count) const {
    return {is_transposed ? stored.some_columns(first, count) : stored.some_rows(first, count),
            is_transposed};
  }
  [[nodiscard]] FactorOf some_columns(std::int64_t first, std::int64_t count) const {
    return transposed().some_rows(first, count).transposed();
  }
  [[nodiscard]] FactorOf part(const Tile& tile) const {
    return some_rows(tile.first_row, tile.rows).some_columns(tile.first_column, tile.columns);
  }
};

using Factor = FactorOf<ConstMatrix>;

}  // namespace headrace::models
