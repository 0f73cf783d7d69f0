#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "job/checkpoints.hpp"
#include "job/output.hpp"

namespace headrace::job {

// All that surrounds the steps of a training job: it resumes, logs, evaluates and saves on
// schedule, keeps weights that have diverged off the disk, and ends when it is done or is asked to.
// The host runs the steps. All is collective.
class Job {
 public:
  // Claims OUT and loads the checkpoint to go on from, if any. The arguments must outlive the job.
  static Result<Job> open(const JobRequest& request, Trainer& trainer, Observer& observer);

  [[nodiscard]] const Start& start() const { return checkpoints_.start(); }
  [[nodiscard]] const std::string& checkpoint_folder() const { return checkpoints_.folder(); }
  [[nodiscard]] std::int64_t last_step() const { return last_step_; }
  [[nodiscard]] Position reached() const { return reached_; }
  [[nodiscard]] DataPosition next_data() const;

  // Just before the first step.
  void begin();

  [[nodiscard]] bool goes_on() const;

  // Fills in the record's `seconds`, logs it, and does whatever is due at this step.
  Status end_step(StepRecord record);

  struct SavedFolder {
    std::string name;  // "model" or "adapter".
    std::string path;
    std::optional<std::string> earlier;  // Where one that it replaced is kept. On rank 0.
  };

  struct Outcome {
    bool is_checkpointed = false;    // Whether the step that was reached is on the disk.
    std::vector<SavedFolder> saved;  // Empty if the job was stopped early.
  };

  // Once the job goes on no more.
  Result<Outcome> finish();

 private:
  using Clock = Deadline::Clock;

  Job(const JobRequest& request, Trainer& trainer, Observer& observer, std::optional<Output> output,
      Checkpoints checkpoints);

  Status watch_for_divergence(const StepRecord& record);
  Status check_weights();
  Status check_has_learned();
  Status fail_for_divergence(const std::string& symptom);
  Status fail_together(const Error& error);
  Status evaluate();
  Status save_checkpoint();
  Result<SavedFolder> save_folder(const char* name, Status (Trainer::*save)(const std::string&));

  const JobRequest* request_;
  Trainer* trainer_;
  Observer* observer_;
  std::optional<Output> output_;  // On rank 0.
  Checkpoints checkpoints_;
  Position reached_;
  std::int64_t last_step_;
  std::optional<std::int64_t> diverged_at_;  // The first of the last steps that were not finite.
  std::optional<std::int64_t> checked_step_;
  Clock::time_point step_began_;
};

}  // namespace headrace::job
