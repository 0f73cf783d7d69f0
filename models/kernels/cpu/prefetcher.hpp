#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "models/kernels/cpu/matrix.hpp"
#include "models/kernels/quantized.hpp"

namespace headrace::models {

// The bytes of a matrix of any dtype.
using Region = MatrixOf<const std::byte>;

template <typename Element>
Region region_of(MatrixOf<Element> matrix) {
  constexpr auto size = static_cast<std::int64_t>(sizeof(Element));
  return {reinterpret_cast<const std::byte*>(matrix.data), matrix.rows, matrix.columns * size,
          matrix.stride * size};
}

// Only the codes: the scales are few.
inline Region region_of(const QuantizedRows& matrix) {
  const std::int64_t codes_a_byte = matrix.format == Quantization::nf4 ? 2 : 1;
  return {reinterpret_cast<const std::byte*>(matrix.codes) + matrix.first / codes_a_byte,
          matrix.rows, matrix.columns / codes_a_byte, matrix.stride / codes_a_byte};
}

// Brings what a kernel will need next into the second-level cache, a line at a time between pieces
// of arithmetic. The processor does not foresee rows that are short and far apart, and could not
// keep up with a burst.
class Prefetcher {
 public:
  Prefetcher() = default;
  explicit Prefetcher(std::span<const Region> regions) : regions_(regions) {}

  [[gnu::always_inline]] void advance() {
    if (line_ >= row_end_) [[unlikely]] {
      if (regions_.empty()) {
        return;
      }
      start_next_row();
      if (line_ == row_end_) {
        return;
      }
    }
    __builtin_prefetch(line_, /*for writing*/ 0, /*second level*/ 2);
    line_ += line_floats * sizeof(float);
  }

 private:
  [[gnu::always_inline]] void start_next_row() {
    const Region& region = regions_.front();
    line_ = region.row(row_);
    row_end_ = line_ + region.columns;
    if (++row_ >= region.rows) {
      regions_ = regions_.subspan(1);
      row_ = 0;
    }
  }

  const std::byte* line_ = nullptr;
  const std::byte* row_end_ = nullptr;
  std::span<const Region> regions_;
  std::int64_t row_ = 0;
};

}  // namespace headrace::models
