#include "models/graph/initialise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/hash.hpp"
#include "base/sizes.hpp"

namespace headrace::models {

void initialise(const spec::Parameter& parameter, std::uint64_t seed, std::span<float> values,
                ThreadPool& pool, std::size_t first) {
  if (parameter.deviation == 0) {
    std::ranges::fill(values, parameter.mean);
    return;
  }
  const std::uint64_t key = mix(seed, parameter.name);
  if (parameter.is_uniform) {
    const float bound = parameter.deviation * std::numbers::sqrt3_v<float>;
    for (std::size_t index = 0; index < values.size(); ++index) {
      const float unit = static_cast<float>(mix(key, first + index) >> 40U) * 0x1p-23F - 1;
      values[index] = parameter.mean + bound * unit;
    }
    return;
  }
  constexpr std::size_t block = 1U << 16U;
  const auto blocks = static_cast<std::int64_t>(divide_rounding_up(values.size(), block));
  pool.run(blocks, [&](std::int64_t task, int /*thread*/) {
    const std::size_t start = first + static_cast<std::size_t>(task) * block;
    const std::size_t end = std::min(start + block, first + values.size());
    // Box and Muller's method makes two normal values from two uniform ones.
    for (std::size_t index = start - start % 2; index < end; index += 2) {
      const std::uint64_t bits = mix(key, index);
      const float uniform = static_cast<float>((bits >> 32U) + 1) * 0x1p-32F;
      const float angle =
          static_cast<float>(bits & 0xffffffU) * (0x1p-23F * std::numbers::pi_v<float>);
      const float radius = parameter.deviation * std::sqrt(-2 * std::log(uniform));
      const float along = radius * std::cos(angle);
      const float across = radius * std::sin(angle);
      if (index >= start) {
        values[index - first] = parameter.mean + along;
      }
      if (index + 1 < end) {
        values[index + 1 - first] = parameter.mean + across;
      }
    }
  });
}

}  // namespace headrace::models
