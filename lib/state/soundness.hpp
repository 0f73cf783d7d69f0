#pragma once

#include "state/weights.hpp"

namespace headrace {

// Fails if a trainable weight is NaN or +infinity. -infinity is sound, as models mask with it.
Status check_soundness(const Weights& weights, Device& device);

}  // namespace headrace
