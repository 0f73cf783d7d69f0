#pragma once

#include "cli/train/rank.hpp"

namespace headrace::cli {

// Takes the job's steps, with evaluations and checkpoints between them, and saves the model. Gives
// the status to exit with, which is not 0 if a signal cut the job short. Collective.
Result<int> train(const JobOptions& options, Rank& rank);

}  // namespace headrace::cli
