#pragma once

#include <optional>
#include <string>

#include "cli/job_identity.hpp"
#include "cli/rank.hpp"

namespace headrace::cli {

// Where training begins.
struct Start {
  Position position;
  std::int64_t seed = 0;
  std::optional<std::string> checkpoint;  // The folder of the one that was loaded.
};

// A training job's checkpoints. All is collective.
class Checkpoints {
 public:
  // Loads the newest whole checkpoint if the options say to resume and there is one.
  static Result<Checkpoints> open(const JobOptions& options, Rank& rank);

  [[nodiscard]] const Start& start() const { return start_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }

  // Begins to save the present step, unless that is done. A checkpoint that cannot be written is
  // no reason to lose the training, so these only warn of one.
  Status save(std::int64_t step);
  Status await_save();

  // The step of the newest checkpoint that is known to be on the disk.
  [[nodiscard]] std::optional<std::int64_t> saved_step() const { return saved_step_; }

 private:
  Checkpoints(Rank& rank, std::string folder) : rank_(&rank), folder_(std::move(folder)) {}

  Status resume(const JobOptions& options);
  Status check_identity(const headrace_checkpoint& checkpoint, const JobOptions& options) const;
  Status warn_or_fail(const Error& error, std::int64_t step) const;

  Rank* rank_;
  std::string folder_;
  JobIdentity identity_;  // On the rank that speaks, whose blob is the one that is kept.
  Start start_;
  std::optional<std::int64_t> saving_step_;
  std::optional<std::int64_t> saved_step_;
};

}  // namespace headrace::cli
