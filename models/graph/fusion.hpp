// All fusion follows from one rule. A pointwise operation or a sum joins the epilogue of the kernel
// that runs just before it, in whichever direction, unless something else reads that kernel's
// result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "models/graph/spec.hpp"

namespace headrace::models {

struct FusedPointwise {
  Pointwise forward;
  Pointwise backward;

  [[nodiscard]] bool saves_slopes() const {
    return backward.kind == Pointwise::Kind::multiply_by_slopes;
  }
};

// An operation and its epilogue. Its ValueIds count steps, as a node's count nodes.
struct Step {
  spec::Unfused operation;
  Traits traits;
  std::vector<ValueId> inputs;
  std::int64_t width = 0;
  std::uint64_t salt = 0;
  std::vector<FusedPointwise> pointwise;
  std::optional<ValueId> addend;
};

// There is at least one step, and the last gives the layer's output. With `converts_input`,
// operations read a copy of the layer's input, which can have another dtype.
std::vector<Step> fuse(const spec::Layer& layer, bool converts_input);

}  // namespace headrace::models
