#pragma once

#include <string>

#include "graph/job_options.hpp"

namespace headrace {

// For a job that no plan fits: the need, the room, and the smallest change with which one does.
[[nodiscard]] std::string describe_refusal(const JobOptions& job, const Fit& leanest);

}  // namespace headrace
