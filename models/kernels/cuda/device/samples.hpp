// Which tokens belong to which sample.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/indices.hpp"

namespace headrace::models::gpu {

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
    return offsets.data == nullptr ? sample * length
                                   : std::clamp<std::int64_t>(offsets[sample], 0, tokens);
  }

  [[nodiscard]] constexpr Place place_of(std::int64_t token) const {
    const std::int64_t sample = offsets.data == nullptr ? token / length : search(token);
    return {sample, std::max<std::int64_t>(token - first_token(sample), 0),
            std::max<std::int64_t>(first_token(sample + 1) - token, 1)};
  }

 private:
  // The last sample that starts no later than the token, since those before it may be empty.
  [[nodiscard]] constexpr std::int64_t search(std::int64_t token) const {
    std::int64_t sample = 0;
    for (std::int64_t end = count; end - sample > 1;) {
      const std::int64_t middle = (sample + end) / 2;
      if (offsets[middle] <= token) {
        sample = middle;
      } else {
        end = middle;
      }
    }
    return sample;
  }
};

}  // namespace headrace::models::gpu
