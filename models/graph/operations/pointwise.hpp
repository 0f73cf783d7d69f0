#pragma once

#include "models/graph/operation.hpp"

namespace headrace::models::spec {

// It saves its slopes instead of its input, since they come almost free with its values.
struct Gelu {
  static Traits traits() { return {}; }
  static Pointwise forward() { return {.kind = Pointwise::Kind::gelu}; }
  static Pointwise backward() { return {.kind = Pointwise::Kind::multiply_by_slopes}; }
};

// It saves no mask: the backward draws the same one again.
struct Dropout {
  float probability;

  static Traits traits() { return {}; }

  [[nodiscard]] Pointwise forward() const {
    return {.kind = Pointwise::Kind::dropout, .probability = probability};
  }
  [[nodiscard]] Pointwise backward() const { return forward(); }
};

struct Scale {
  float factor;

  static Traits traits() { return {}; }

  [[nodiscard]] Pointwise forward() const {
    return {.kind = Pointwise::Kind::scale, .factor = factor};
  }
  [[nodiscard]] Pointwise backward() const { return forward(); }
};

// The sum of two inputs. One becomes the addend in the epilogue of the other, and both have the
// result's gradient.
struct Add {
  static Traits traits() { return {.cost = {.sweeps = 0}}; }
};

}  // namespace headrace::models::spec
