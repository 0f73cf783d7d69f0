#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "step/run.hpp"

namespace headrace {

// The step or the evaluation that a job has asked of its host. A step may take several runs.
struct ExpectedRun {
  Mode mode = Mode::training;
  // What this replica has still to take, if the job deals out the rows. Runs stop short there, as
  // at an end of data.
  std::optional<std::int64_t> micro_batches;
  std::shared_ptr<const RunResult> result;  // Once it is done.

  [[nodiscard]] bool is_met_by(const RunRequest& request) const {
    return !result && request.mode == mode && !request.is_trial;
  }

  void note(const std::shared_ptr<const RunResult>& run) {
    if (micro_batches) {
      *micro_batches -= run->micro_batches;
    }
    if (mode == Mode::training ? run->step.has_value() : !run->is_end_of_data) {
      result = run;
    }
  }
};

}  // namespace headrace
