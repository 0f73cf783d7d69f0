#include "models/runtime/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/hash.hpp"

namespace headrace::models {

std::optional<std::int64_t> choose_token(std::span<const float> logits, const Sampling& sampling,
                                         std::uint64_t draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return std::nullopt;
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (sampling.temperature == 0) {
    return likeliest - logits.begin();
  }
  std::vector<std::int64_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  if (sampling.top_p < 1) {
    std::ranges::stable_sort(tokens, std::greater(),
                             [&](std::int64_t token) { return logits[token]; });
  }
  std::vector<double> running_sums;
  running_sums.reserve(tokens.size());
  double sum = 0;
  for (const std::int64_t token : tokens) {
    sum += std::exp((double{logits[token]} - *likeliest) / sampling.temperature);
    running_sums.push_back(sum);
  }
  // The nucleus is the fewest tokens whose probabilities add up to top_p.
  const auto last = std::ranges::lower_bound(running_sums, sampling.top_p * sum);
  const double uniform =
      static_cast<double>(mix(mix(sampling.seed, "token"), draw) >> 11U) * 0x1p-53;
  return tokens[std::upper_bound(running_sums.begin(), last, uniform * *last) -
                running_sums.begin()];
}

}  // namespace headrace::models
