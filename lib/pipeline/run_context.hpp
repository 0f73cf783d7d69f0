#pragma once

#include "pipeline/tickets.hpp"
#include "pipeline/work.hpp"
#include "step/training_state.hpp"

namespace headrace {

// What the executor, the chunks and the work items of one run have in common.
struct RunContext {
  const Assignment& assignment;
  const DeviceContext& compute;
  TrainingState& state;
  Timers& timers;
  PendingWork& pending;
  const Tickets& tickets;
  const RunRequest& request;
  const RunPlan& plan;

  [[nodiscard]] bool is_training() const { return plan.mode == Mode::training; }

  // Tells the timers. They do not break an evaluation down.
  void enter(Phase phase, int chunk = -1, int micro_batch = -1) const {
    if (is_training()) {
      timers.enter({phase, chunk, plan.window_offset + micro_batch});
    }
  }
};

}  // namespace headrace
