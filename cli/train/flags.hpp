// The flags of `train` and `eval`.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/train/options.hpp"

namespace headrace::cli {

// Those that the two share, and then each one's own.
void add_job_flags(CLI::App& command, JobOptions& options);
void add_training_flags(CLI::App& command, JobOptions& options);
void add_evaluation_flags(CLI::App& command, JobOptions& options);

// Throws CLI11's error for a flag that is missing. Only a resume has earlier settings to fall back
// on.
void require_whole_job(const JobOptions& options);

}  // namespace headrace::cli
