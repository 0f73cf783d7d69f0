// A config's keys: one at a time, and in the form in which a job keeps them.
#pragma once

#include "cli/abi.hpp"
#include "cli/train/entries.hpp"

namespace headrace::cli {

// The keys that a config has been given.
Result<Entries> entries_of(const headrace_config& config);

// Gives `config` these keys and no others. Those that it has already keep their place in a file.
Status assign_entries(headrace_config& config, const Entries& entries);

[[nodiscard]] bool has(const headrace_config& config, const char* key);
Status set_default(headrace_config& config, const char* key, std::int64_t value);
Result<std::int64_t> integer_of(const headrace_config& config, const char* key);
Result<std::int64_t> integer_or_one(const headrace_config& config, const char* key);
Result<bool> uses_gpu(const headrace_config& config);

// As JSON has it, so that no letter of it is taken for syntax.
[[nodiscard]] std::string in_quotes(std::string_view text);

}  // namespace headrace::cli
