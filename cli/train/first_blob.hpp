// Version 1 of a checkpoint's blob, which has no settings, and only samples of the job's files. It
// is lines of a name, a space and a number:
//
//   headrace-train 1
//   rows 87
//   predictions 31
//   shuffled 1
//   fingerprint 5873046114350921102
//   batch 32
//   model 1181783497276652981
#pragma once

#include <string>
#include <string_view>

#include "cli/train/record.hpp"

namespace headrace::cli {

// Fails unless `job` can go on from a checkpoint with this blob, as far as that tells. Gives the
// rows that a step had.
Result<std::int64_t> check_continues_first_blob(std::string_view blob, const JobRecord& job);

// Such a job's log is all that tells of its settings. Fails if that shows a rate which `job` would
// replace with the default, unasked.
Status check_rate_was_not_left_out(const std::filesystem::path& log, const JobRecord& job);

}  // namespace headrace::cli
