#pragma once

#include "mesh/group.hpp"
#include "telemetry/timers.hpp"

namespace headrace {

// Finds how far each member's clock is from the first member's, by asking it the time. The error is
// less than a round trip, and none at all between ranks that read one clock. Collective.
Task<> align_clocks(const Group& group, Timers& timers);

}  // namespace headrace
