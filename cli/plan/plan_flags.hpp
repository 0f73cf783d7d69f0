#pragma once

#include "cli/plan/plan_command.hpp"

namespace CLI {
class App;
}

namespace headrace::cli {

// Gives a subcommand the flags of `plan`, which fill `options` when it is parsed.
void add_plan_flags(CLI::App& command, PlanOptions& options);

}  // namespace headrace::cli
