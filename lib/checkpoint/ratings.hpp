// Which of a folder's checkpoints is the best, so that a job that goes astray cannot push it out.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "wire/manifest.hpp"

namespace headrace::checkpoint {

// Rates each checkpoint by the mean loss of the steps up to the one after it. That one is the first
// to try its weights, so it alone shows whether the last update ruined them.
class Ratings {
 public:
  [[nodiscard]] const LossRecord& record() const { return record_; }
  void restore(LossRecord record) { record_ = std::move(record); }

  // The present weights are those of this checkpoint.
  void note_checkpoint(std::string name) { untried_ = std::move(name); }

  // Infinity for a step that has diverged.
  void note_loss(double loss);

  // Forgets the checkpoints that are gone.
  void keep_only(std::span<const std::string> names);

 private:
  LossRecord record_;
  std::optional<std::string> untried_;
};

// The best of some checkpoints in a folder, given newest first. None if no loss is known.
[[nodiscard]] std::optional<std::string> best_of(const std::filesystem::path& folder,
                                                 std::span<const std::string> names);

}  // namespace headrace::checkpoint
