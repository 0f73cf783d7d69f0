#pragma once

#include "collective/agreement.hpp"
#include "engine/stage.hpp"

namespace headrace {

// Overwrites a tensor of the host's with that of the rank at index `root` along an axis.
Task<Refusal> broadcast_along(Stage& stage, std::string_view axis, int root, Result<Tensor> tensor);

}  // namespace headrace
