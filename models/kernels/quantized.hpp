// Frozen weights in fewer bits. GPU kernels include this too, so it stays light.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/sizes.hpp"

namespace headrace::models {

// Both hold a matrix [outputs, inputs] as one run of values, cut into blocks with a scale each.
// Checkpoints keep checksums of the bytes, so neither may change.
enum class Quantization : std::uint8_t {
  int8,  // A block is a row. A value is its signed byte times the scale.
  nf4,   // A value is one of nf4_levels times the scale. A byte's upper half comes first.
};

constexpr std::int64_t nf4_block = 64;

// QLoRA's NormalFloat: quantiles of a normal distribution, with an exact zero.
constexpr int nf4_level_count = 16;
constexpr float nf4_levels[nf4_level_count] = {
    -1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
    -0.091050036F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
    0.440709829F,  0.562617004F,  0.722956836F,  1.0F};

// A quantized matrix, or a rectangle within one.
struct QuantizedRows {
  Quantization format = Quantization::int8;
  float* scales = nullptr;
  std::uint8_t* codes = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t stride = 0;  // The whole matrix's columns.
  std::int64_t first = 0;   // The index of its first value in the whole matrix.

  // A whole matrix lies in one piece of memory: its scales, and then its codes.
  static std::int64_t bytes(Quantization format, std::int64_t rows, std::int64_t columns) {
    const std::int64_t codes_a_byte = format == Quantization::nf4 ? 2 : 1;
    return scale_bytes(format, rows, columns) + divide_rounding_up(rows * columns, codes_a_byte);
  }

  static QuantizedRows whole(Quantization format, const void* data, std::int64_t rows,
                             std::int64_t columns) {
    void* memory = const_cast<void*>(data);
    return {.format = format,
            .scales = static_cast<float*>(memory),
            .codes = static_cast<std::uint8_t*>(memory) + scale_bytes(format, rows, columns),
            .rows = rows,
            .columns = columns,
            .stride = columns};
  }

  [[nodiscard]] constexpr QuantizedRows some_rows(std::int64_t from, std::int64_t count) const {
    return {format, scales, codes, count, columns, stride, first + from * stride};
  }
  [[nodiscard]] constexpr QuantizedRows some_columns(std::int64_t from, std::int64_t count) const {
    return {format, scales, codes, rows, count, stride, first + from};
  }

  // Of the value with this index in the whole matrix.
  [[nodiscard]] constexpr int nf4_code(std::int64_t index) const {
    return index % 2 == 0 ? codes[index / 2] / nf4_level_count : codes[index / 2] % nf4_level_count;
  }

 private:
  static std::int64_t scale_bytes(Quantization format, std::int64_t rows, std::int64_t columns) {
    const std::int64_t blocks =
        format == Quantization::nf4 ? divide_rounding_up(rows * columns, nf4_block) : rows;
    return blocks * std::int64_t{sizeof(float)};
  }
};

}  // namespace headrace::models
