#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/trainer.hpp"

namespace headrace::job {

// Where training begins.
struct Start {
  Position position;
  std::optional<LoadedCheckpoint> checkpoint;
  std::vector<std::string> changes;  // To the job's settings. On rank 0.
};

// A training job's checkpoints. All is collective.
class Checkpoints {
 public:
  // Loads the checkpoint from which the request says to resume, if there is one, and then records
  // the job's settings in OUT. Fails if they are another job's.
  static Result<Checkpoints> open(const JobRequest& request, Trainer& trainer, Observer& observer);

  [[nodiscard]] const Start& start() const { return start_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }

  // Begins to save the present step, unless that is done. A checkpoint that cannot be written is
  // no reason to lose the training, so these only warn of one.
  Status save(std::int64_t step);
  Status await_save();

  // The step of the newest checkpoint that is known to be on the disk.
  [[nodiscard]] std::optional<std::int64_t> saved_step() const { return saved_step_; }

 private:
  Checkpoints(Trainer& trainer, Observer& observer, std::string folder)
      : trainer_(&trainer), observer_(&observer), folder_(std::move(folder)) {}

  Status resume(const JobRequest& request);
  Status warn_or_fail(const Error& error, std::int64_t step) const;

  Trainer* trainer_;
  Observer* observer_;
  std::string folder_;
  std::string blob_;  // On rank 0, whose blob is the one that is kept.
  Start start_;
  std::optional<std::int64_t> saving_step_;
  std::optional<std::int64_t> saved_step_;
};

}  // namespace headrace::job
