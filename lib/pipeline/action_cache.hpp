#pragma once

#include <array>
#include <span>
#include <vector>

#include "graph/assignment.hpp"
#include "schedule/checker.hpp"

namespace headrace {

// This rank's actions in a run. Runs are mostly of one length, so the last list of each mode is
// kept.
class ActionCache {
 public:
  // They stay valid until the next call for the same mode.
  Result<std::span<const Action>> actions(const Assignment& assignment, Mode mode,
                                          int micro_batches) {
    Entry& entry = by_mode_[static_cast<std::size_t>(mode)];
    if (entry.micro_batches != micro_batches) {
      Schedule schedule = generate(assignment.blueprint().plan.strategy, mode, micro_batches);
      TRY(check(schedule).within("the schedule is unsound"));
      entry = {micro_batches, std::move(schedule.actions[assignment.stage()])};
    }
    return entry.actions;
  }

 private:
  struct Entry {
    int micro_batches = -1;
    std::vector<Action> actions;
  };

  std::array<Entry, 2> by_mode_;
};

}  // namespace headrace
