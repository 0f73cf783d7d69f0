#include "models/kernels/cpu/quantize.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace headrace::models {
namespace {

// Magnitudes are in the order of their bits, and the compiler vectorizes a maximum of integers.
float absolute_maximum(std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(std::abs(value)));
  }
  return std::bit_cast<float>(largest);
}

// Even 127 times it is finite, and so a block of zeros stays one.
float reciprocal_of(float maximum) { return 1 / std::max(maximum, 1e-36F); }

// These two give the block's scale.
float quantize_int8(std::span<const float> values, std::uint8_t* codes) {
  constexpr float largest_code = 127;
  const float maximum = absolute_maximum(values);
  const float factor = reciprocal_of(maximum) * largest_code;
  for (const float value : values) {
    *codes++ = static_cast<std::uint8_t>(static_cast<int>(std::rint(value * factor)));
  }
  return maximum / largest_code;
}

// A code is the number of midpoints between levels that lie below its value.
float quantize_nf4(std::span<const float> values, std::uint8_t* codes) {
  std::array<float, nf4_block> block{};
  std::ranges::copy(values, block.begin());
  const float maximum = absolute_maximum(block);
  const float factor = reciprocal_of(maximum);
  std::array<int, nf4_block> levels{};
  for (std::size_t index = 0; index < block.size(); ++index) {
    const float scaled = block[index] * factor;
#pragma GCC unroll 16
    for (int level = 1; level < nf4_level_count; ++level) {
      levels[index] += scaled > (nf4_levels[level - 1] + nf4_levels[level]) / 2 ? 1 : 0;
    }
  }
  for (std::size_t index = 0; index < values.size(); index += 2) {
    *codes++ = static_cast<std::uint8_t>(levels[index] * nf4_level_count + levels[index + 1]);
  }
  return maximum;
}

}  // namespace

void quantize(std::span<const float> values, const QuantizedRows& rows, ThreadPool& pool) {
  constexpr std::int64_t values_a_task = 1 << 14;
  const bool is_nf4 = rows.format == Quantization::nf4;
  const std::int64_t block = is_nf4 ? nf4_block : rows.stride;
  const std::int64_t share = round_up(values_a_task, block);
  const std::int64_t count = std::ssize(values);
  pool.run(divide_rounding_up(count, share), [&](std::int64_t task, int /*thread*/) {
    const std::int64_t end = std::min((task + 1) * share, count);
    for (std::int64_t from = task * share; from < end; from += block) {
      const std::span<const float> part = values.subspan(from, std::min(block, end - from));
      const std::int64_t index = rows.first + from;
      rows.scales[index / block] = is_nf4 ? quantize_nf4(part, rows.codes + index / 2)
                                          : quantize_int8(part, rows.codes + index);
    }
  });
}

}  // namespace headrace::models
