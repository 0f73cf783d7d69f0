// Which tokens belong to which sample.
#pragma once

#include <cstdint>

#include "tensor/indices.hpp"

namespace headrace::models::gpu {

// The standard ones return references, for which nvcc moves their arguments out of the registers.
constexpr std::int64_t smaller(std::int64_t one, std::int64_t other) {
  return other < one ? other : one;
}
constexpr std::int64_t larger(std::int64_t one, std::int64_t other) {
  return other > one ? other : one;
}

// Its place among `count` rising indices, or 0 if there is none.
constexpr std::int64_t last_not_above(const Indices& rising, std::int64_t count,
                                      std::int64_t value) {
  std::int64_t place = 0;
  for (std::int64_t end = count; end - place > 1;) {
    const std::int64_t middle = (place + end) / 2;
    if (rising[middle] <= value) {
      place = middle;
    } else {
      end = middle;
    }
  }
  return place;
}

// Offsets are read before anyone has checked them. Whatever they hold, every answer lies within
// the samples and the tokens.
struct Samples {
  std::int64_t count = 0;
  std::int64_t length = 1;  // Of each, if there are no offsets.
  std::int64_t tokens = 0;
  Indices offsets;

  struct Place {
    std::int64_t sample;
    std::int64_t position;
    std::int64_t tokens_left;  // In the sample, this one included.
  };

  // `sample` may be `count`.
  [[nodiscard]] constexpr std::int64_t first_token(std::int64_t sample) const {
    return offsets.data == nullptr ? sample * length : larger(smaller(offsets[sample], tokens), 0);
  }

  [[nodiscard]] constexpr Place place_of(std::int64_t token) const {
    const std::int64_t sample =
        offsets.data == nullptr ? token / length : last_not_above(offsets, count, token);
    return {sample, larger(token - first_token(sample), 0),
            larger(first_token(sample + 1) - token, 1)};
  }
};

}  // namespace headrace::models::gpu
