// What the command fills in where a config says nothing. None of it depends on the stages, so that
// they change no result.
#pragma once

#include "cli/abi.hpp"
#include "cli/train/job_data.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

Status choose_optimizer(headrace_config& config, const JobOptions& options,
                        const headrace_model& model);

Status choose_for_training(headrace_config& config, const JobOptions& options);

// Without `data`, a step is one row.
Status choose_batch(headrace_config& config, int ranks, const RowFacts* data);

}  // namespace headrace::cli
