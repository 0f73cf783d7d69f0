#pragma once

#include <string>

#include "cli/abi.hpp"

namespace headrace::cli {

// An evaluation's loss, perplexity and weight: for people, and as one line of JSON.
[[nodiscard]] std::string score_as_text(const headrace_result& result);
[[nodiscard]] std::string score_as_json(const headrace_result& result);

}  // namespace headrace::cli
