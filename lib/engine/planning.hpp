#pragma once

#include "engine/world.hpp"
#include "graph/blueprint.hpp"

namespace headrace {

// Checks that all ranks describe one job, and gives each the same plan for it, which fits in their
// memory. Collective: a rank whose description failed takes part too, so that the others need not
// wait.
Result<Blueprint> plan_job(World& world, Result<JobDescription> description);

// The same, before an engine is made. The world's next plan_job takes the same memory to be free.
Result<Blueprint> preview_job(World& world, Result<JobDescription> description);

// The plan of a job that is not being started, whether or not it fits.
Result<Blueprint> forecast_job(const Config& config, const Graph& graph, int ranks);

}  // namespace headrace
