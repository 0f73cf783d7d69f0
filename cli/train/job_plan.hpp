// From flags to a job that is known to make sense, without a peer and without writing anything.
#pragma once

#include <string>
#include <vector>

#include "cli/abi.hpp"
#include "cli/train/options.hpp"
#include "job/reports.hpp"

namespace headrace::cli {

Result<Owned<headrace_model>> open_model(const job::JobSettings& settings);

// The ranks that the config asks for.
Result<int> ranks_wanted(const headrace_config& config);

Result<std::int64_t> integer_of(const headrace_config& config, const char* key);
Result<bool> uses_gpu(const headrace_config& config);

// For people: its rows, and how the file is read.
[[nodiscard]] std::string describe_data(const std::string& path, const headrace_dataset& data);

struct JobPlan {
  Owned<headrace_config> config;  // Resolved.
  std::vector<std::string> notices;
  Owned<headrace_model> model;
  Owned<headrace_graph> graph;
  Owned<headrace_dataset> data;
  Owned<headrace_dataset> evaluation_data;  // May be null.
  job::DataSize data_size;
  bool has_dynamic_loss_scale = false;
  std::int64_t steps = 0;           // Of a job that begins afresh.
  bool rate_follows_steps = false;  // Whether a scheduler takes its length from them.

  static Result<JobPlan> make(const JobOptions& options, Owned<headrace_config> config, int ranks);

  // Tells the scheduler the job's last step.
  Status set_length(std::int64_t last_step) const;
};

}  // namespace headrace::cli
