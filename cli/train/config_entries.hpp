// Between a config's handle and the form in which a job keeps its keys.
#pragma once

#include "cli/abi.hpp"
#include "job/entries.hpp"

namespace headrace::cli {

// The keys that a config has been given.
Result<job::Entries> entries_of(const headrace_config& config);

// Gives `config` these keys and no others. Those that it has already keep their place in a file.
Status assign_entries(headrace_config& config, const job::Entries& entries);

}  // namespace headrace::cli
