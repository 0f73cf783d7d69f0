// From flags to a job that is known to make sense, without a peer and without writing anything.
#pragma once

#include <string>
#include <vector>

#include "cli/abi.hpp"
#include "cli/train/config_entries.hpp"
#include "cli/train/job_data.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

// The ranks that the config asks for.
Result<int> ranks_wanted(const headrace_config& config);

struct JobPlan {
  Owned<headrace_config> config;  // Resolved.
  std::vector<std::string> notices;
  Owned<headrace_model> model;
  Owned<headrace_graph> graph;
  Owned<headrace_dataset> data;             // Null for `generate`, and perhaps a forecast.
  Owned<headrace_dataset> evaluation_data;  // May be null.
  RowFacts rows;

  static Result<JobPlan> make(const JobOptions& options, Owned<headrace_config> config, int ranks);

  // With this rank's layers of the model loaded into it. Collective.
  Result<Owned<headrace_engine>> make_engine(headrace_world& world) const;

  // Once the model has an engine.
  void print_notices() const;
};

}  // namespace headrace::cli
