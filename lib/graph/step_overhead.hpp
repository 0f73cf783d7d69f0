#pragma once

#include "schedule/footprint.hpp"
#include "schedule/planner.hpp"

namespace headrace {

// The seconds that a step takes besides its forwards and backwards, on the stage where they are
// most. It goes by typical rates, not by this machine's.
[[nodiscard]] double step_overhead(const MemoryModel& model, const Plan& plan, int threads);

}  // namespace headrace
