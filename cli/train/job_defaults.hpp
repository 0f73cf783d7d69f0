// What the command fills in where a config says nothing. None of it depends on the stages, so that
// they change no result.
#pragma once

#include "cli/abi.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

Status choose_optimizer(headrace_config& config, const JobOptions& options,
                        const headrace_model& model);

// Without `data`, a step is one row.
Status choose_batch(headrace_config& config, int ranks, const headrace_dataset* data);

}  // namespace headrace::cli
