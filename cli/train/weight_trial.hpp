#pragma once

#include "cli/train/job_plan.hpp"

namespace headrace::cli {

// Whether the weights as they are now give a finite loss. It leaves no point in any monitor, and
// does not affect training. Collective, with one answer on all ranks.
Result<bool> try_weights(const JobPlan& plan, headrace_engine& engine);

}  // namespace headrace::cli
