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

// What a job's defaults and its plan need to know of its data.
struct RowFacts {
  std::int64_t count = 1;
  std::int64_t mean_length = 1;  // In predictions, rounded up.
  double labelled_share = 1;
  bool are_packed = false;
};

[[nodiscard]] RowFacts facts_of(const headrace_dataset& data);

// Of a long stream, for a forecast without data.
Result<RowFacts> assume_rows(const JobOptions& options, const headrace_model& model);

// For people: its rows, how the file is read, and what became of long records.
[[nodiscard]] std::string describe_data(const JobOptions& options, const std::string& path,
                                        const headrace_dataset& data);

}  // namespace headrace::cli
