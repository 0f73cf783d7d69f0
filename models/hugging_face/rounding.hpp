#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace headrace::models {

// Rounds to one of the two neighbours in a 16-bit float, with the odds that keep the mean.
template <typename Narrow>
Narrow round_stochastically(float value, std::uint64_t random_bits) {
  const Narrow nearest(value);
  const auto rounded = static_cast<float>(nearest);
  if (rounded == value || !std::isfinite(rounded)) {
    return nearest;
  }
  const int outwards = std::abs(value) > std::abs(rounded) ? 1 : -1;
  const auto other = std::bit_cast<Narrow>(
      static_cast<std::uint16_t>(std::bit_cast<std::uint16_t>(nearest) + outwards));
  const float chance = (value - rounded) / (static_cast<float>(other) - rounded);
  return static_cast<float>(random_bits >> 40U) * 0x1p-24F < chance ? other : nearest;
}

}  // namespace headrace::models
