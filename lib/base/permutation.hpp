#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/hash.hpp"

namespace headrace {

// A seeded shuffle of 0 to size - 1 that takes no memory, and can be entered anywhere: a Feistel
// network over the next power of four, applied again until the result is in range.
class Permutation {
 public:
  Permutation(std::int64_t size, std::uint64_t key)
      : size_(static_cast<std::uint64_t>(size)),
        key_(key),
        half_bits_(std::max(smallest_half, (static_cast<int>(std::bit_width(size_)) + 1) / 2)) {}

  std::int64_t operator()(std::int64_t index) const {
    std::uint64_t value = scramble(static_cast<std::uint64_t>(index));
    while (value >= size_) {
      value = scramble(value);
    }
    return static_cast<std::int64_t>(value);
  }

 private:
  // Narrower networks favour some orders.
  static constexpr int smallest_half = 4;
  static constexpr std::uint64_t rounds = 6;

  [[nodiscard]] std::uint64_t scramble(std::uint64_t value) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    std::uint64_t left = value >> half_bits_;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      left ^= mix(mix(key_, round), right) & mask;
      std::swap(left, right);
    }
    return (left << half_bits_) | right;
  }

  std::uint64_t size_;
  std::uint64_t key_;
  int half_bits_;
};

// The order of a data set's rows in one epoch. It is promised never to change.
inline Permutation shuffled_rows(std::int64_t rows, std::uint64_t seed, std::int64_t epoch) {
  return {rows, mix(mix(seed, "rows"), static_cast<std::uint64_t>(epoch))};
}

}  // namespace headrace
