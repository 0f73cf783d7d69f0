#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

// `train`, `eval` or `generate`. Under a launcher it is one rank. Otherwise it is the launcher, and
// starts this program again, with the same `arguments`, for each rank. Gives the status to exit
// with, or a failure that has not been reported yet.
Result<int> run_job(const JobOptions& options, const std::vector<std::string>& arguments);

}  // namespace headrace::cli
