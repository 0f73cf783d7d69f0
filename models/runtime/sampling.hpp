#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace headrace::models {

struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  double top_p = 1;
  std::uint64_t seed = 0;
};

// The choice depends only on the logits, the settings and `draw`, which counts the choices so far.
// Empty if a logit is not finite.
[[nodiscard]] std::optional<std::int64_t> choose_token(std::span<const float> logits,
                                                       const Sampling& sampling,
                                                       std::uint64_t draw);

}  // namespace headrace::models
