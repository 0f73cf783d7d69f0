#pragma once

#include "cli/plan/plan_command.hpp"
#include "cli/train/options.hpp"

namespace CLI {
class App;
}

namespace headrace::cli {

// Gives a subcommand the flags of `plan`, which fill `options` when it is parsed. With a model they
// fill `job` too, and make it a forecast.
void add_plan_flags(CLI::App& command, JobOptions& job, PlanOptions& options);

}  // namespace headrace::cli
