#pragma once

#include "engine/world.hpp"
#include "graph/blueprint.hpp"

namespace headrace {

// Checks that all ranks describe one job, and gives each the same plan for it. Collective: a rank
// whose description failed takes part too, so that the others need not wait.
Result<Blueprint> plan_job(World& world, Result<JobDescription> description);

}  // namespace headrace
