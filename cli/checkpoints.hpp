#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/rank.hpp"

namespace headrace::cli {

// Where training begins.
struct Start {
  Position position;
  std::int64_t seed = 0;
  std::optional<std::string> checkpoint;  // The folder of the one that was loaded.
  std::vector<std::string> changes;       // To the job's settings. On the rank that speaks.
};

// A training job's checkpoints. All is collective.
class Checkpoints {
 public:
  // Loads the checkpoint from which the options say to resume, if there is one, and then records
  // the job's settings in OUT. Fails if they are another job's.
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

  // Null if there is none to load.
  Result<Owned<headrace_checkpoint>> resume(const JobOptions& options);
  Status save_as_newest();
  Status warn_or_fail(const Error& error, std::int64_t step) const;

  Rank* rank_;
  std::string folder_;
  std::string blob_;  // On the rank that speaks, whose blob is the one that is kept.
  Start start_;
  std::optional<std::int64_t> saving_step_;
  std::optional<std::int64_t> saved_step_;
};

}  // namespace headrace::cli
