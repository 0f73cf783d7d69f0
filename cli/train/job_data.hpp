// The data sets of a job.
#pragma once

#include <string>

#include "cli/abi.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

Result<Owned<headrace_dataset>> open_data(const JobOptions& options, const headrace_model& model);

// Null if the job has none.
Result<Owned<headrace_dataset>> open_evaluation_data(const JobOptions& options,
                                                     const headrace_model& model);

// The predictions in a row, on average and rounded up.
[[nodiscard]] std::int64_t mean_length(const headrace_dataset& data);

// For people: its rows, how the file is read, and what became of long records.
[[nodiscard]] std::string describe_data(const JobOptions& options, const std::string& path,
                                        const headrace_dataset& data);

}  // namespace headrace::cli
