#pragma once

#include "cli/train/options.hpp"

namespace headrace::cli {

// `headrace tokenize`: prints each row of the data as a job would see it.
Status print_tokens(const JobOptions& flags);

}  // namespace headrace::cli
