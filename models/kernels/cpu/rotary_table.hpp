#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "models/kernels/kernels.hpp"

namespace headrace::models::cpu {

// The cosines and sines of each position's angles, kept since every layer of a model has the same.
class RotaryTable {
 public:
  explicit RotaryTable(const RotaryArguments& rotary)
      : frequencies_(rotary.frequencies.begin(), rotary.frequencies.end()), scale_(rotary.scale) {}

  [[nodiscard]] bool serves(const RotaryArguments& rotary) const {
    return scale_ == rotary.scale && std::ranges::equal(frequencies_, rotary.frequencies);
  }

  void extend_to(std::int64_t positions) {
    for (; positions_ < positions; ++positions_) {
      for (const bool is_sine : {false, true}) {
        for (const float frequency : frequencies_) {
          const double angle = static_cast<float>(positions_) * frequency;
          turns_.push_back(
              static_cast<float>(scale_ * (is_sine ? std::sin(angle) : std::cos(angle))));
        }
      }
    }
  }

  // The cosines, and then the sines.
  [[nodiscard]] std::span<const float> at(std::int64_t position) const {
    const std::size_t width = 2 * frequencies_.size();
    return std::span(turns_).subspan(static_cast<std::size_t>(position) * width, width);
  }

 private:
  std::vector<float> frequencies_;
  float scale_;
  std::int64_t positions_ = 0;
  std::vector<float> turns_;
};

}  // namespace headrace::models::cpu
