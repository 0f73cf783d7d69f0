#pragma once

#include "collective/agreement.hpp"
#include "engine/stage.hpp"

namespace headrace {

// Copies a parameter from its first holder to rank `root`, which alone needs a destination.
Task<Refusal> fetch(Stage& stage, std::string_view name, int root, Result<Tensor> destination);

}  // namespace headrace
