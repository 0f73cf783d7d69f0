// From the command's flags to a job that has begun.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/train/rank.hpp"

namespace headrace::cli {

struct OpenJob {
  Owned<headrace_job> job;
  Owned<headrace_checkpoint> checkpoint;  // If it resumes from one.
  std::int32_t first_task = 0;
  std::vector<std::string> changes;  // To the job's settings. On rank 0.
};

// Claims OUT, loads the checkpoint from which the options say to resume, if there is one, and then
// records the job's settings in OUT. Fails if they are another job's. Collective.
Result<OpenJob> open_job(const JobOptions& options, Rank& rank);

// Gives the job's next task, having printed its warnings.
Result<std::int32_t> next_task(headrace_job& job);

}  // namespace headrace::cli
