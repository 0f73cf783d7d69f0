#pragma once

#include <functional>

#include "step/optimizer.hpp"
#include "step/readback.hpp"
#include "step/training_state.hpp"

namespace headrace {

// Makes a step of a window whose gradients are reduced: takes the norm, agrees whether to skip,
// clips, updates, zeroes, counts and reports. Every rank takes part, and comes to the same
// decisions.
struct Boundary {
  Task<> close_window(bool broadcasts_loss, RunResult& result) const;

  const Assignment& assignment;
  Connections& connections;
  TrainingState& state;
  Telemetry& telemetry;
  Readback& readback;

  // Changes the weights, by the engine's optimizer or the host's, and gives the rate that it used.
  std::function<Task<double>(const OptimizerStep&)> apply;
};

}  // namespace headrace
