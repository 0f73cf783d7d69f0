#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/job_options.hpp"

namespace headrace {

// What a job's plan is expected to take.
struct JobForecast {
  // As headrace_plan_bytes.
  [[nodiscard]] Result<std::int64_t> bytes(int rank, std::string_view name) const;

  std::vector<Footprint> stages;
  int replicas = 1;
  Room room;
  std::optional<double> step_seconds;
  bool fits = true;
  std::string choice;  // What was changed to fit, if anything; or why nothing does.
};

struct FittedJob {
  Fit fit;
  JobForecast forecast;
};

// Fails only for a config that could not be planned in any room.
Result<FittedJob> fit_job(const JobOptions& job);

}  // namespace headrace
