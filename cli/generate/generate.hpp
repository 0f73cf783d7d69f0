// `headrace generate`.
#pragma once

#include "cli/train/job_plan.hpp"

namespace headrace::cli {

// Rank 0 prints the continuation as it comes. Collective.
Status generate(const JobOptions& options, const JobPlan& plan, headrace_world& world);

}  // namespace headrace::cli
