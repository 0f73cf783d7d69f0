// The frequencies of rotary positions, as `transformers` derives them from a config.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/hugging_face/config.hpp"

namespace headrace::models {

struct Rope {
  std::vector<double> frequencies;
  double scale = 1;
  std::int64_t positions = 0;  // The longest row that it is meant for.
  std::string settings;        // All that they follow from, as a JSON object.
};

// The plain kind's, for heads of an even width.
[[nodiscard]] std::vector<double> rotary_frequencies(std::int64_t head_width, double theta);

// From `rope_parameters`, or from the `rope_theta` and `rope_scaling` of `transformers` 4.
Result<Rope> read_rope(const ConfigKeys& keys, std::int64_t head_width, std::int64_t positions);

}  // namespace headrace::models
