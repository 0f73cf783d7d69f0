#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace headrace {

// The middle one of some values; of two middle ones, the later in `order`.
template <typename T, typename Order = std::ranges::less, typename Projection = std::identity>
[[nodiscard]] T median_of(std::vector<T> values, Order order = {}, Projection projection = {}) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle, order, projection);
  return *middle;
}

}  // namespace headrace
