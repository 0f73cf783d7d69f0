#pragma once

#include <concepts>
#include <optional>

namespace headrace {

// Arithmetic on sizes that come from outside. Empty on overflow.
template <std::integral T>
constexpr std::optional<T> checked_multiply(T left, T right) {
  T product{};
  return __builtin_mul_overflow(left, right, &product) ? std::nullopt : std::optional(product);
}

template <std::integral T>
constexpr T divide_rounding_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T round_up(T value, T multiple) {
  return divide_rounding_up(value, multiple) * multiple;
}

}  // namespace headrace
