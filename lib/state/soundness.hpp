#pragma once

#include <cstdint>

#include "state/weights.hpp"

namespace headrace {

// How many trainable weights are NaN or +infinity. -infinity is sound, as models mask with it.
Result<std::uint64_t> count_unsound(const Weights& weights, Device& device);

}  // namespace headrace
