// `headrace plan --model`: forecasts a job of `train`, without loading weights.
#pragma once

#include "cli/plan/plan_command.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

Status run_forecast(const JobOptions& job, const PlanOptions& options);

}  // namespace headrace::cli
