#pragma once

#include "cli/rank.hpp"

namespace headrace::cli {

// Tries the weights as they are now, which no step has done since the last update. It leaves no
// point in any monitor, and does not affect training. Collective, with one answer on all ranks.
Result<bool> weights_give_finite_loss(Rank& rank);

}  // namespace headrace::cli
