#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "checkpoint/ratings.hpp"
#include "state/store.hpp"
#include "step/learning_rate.hpp"
#include "step/loss_book.hpp"
#include "step/loss_scale.hpp"
#include "step/step_counter.hpp"
#include "step/stop_request.hpp"

namespace headrace {

// What this rank has gathered for the open window, besides gradients.
struct WindowTally {
  std::int64_t samples = 0;               // On the first stage.
  std::int64_t tokens = 0;                // Likewise.
  LossBook losses;                        // On the last.
  std::optional<double> expected_weight;  // On the last, from its first backward on.
  bool host_knew_loss_factor = false;
  MetricBook metrics;
};

using HostBuffers = std::map<std::string, Tensor, std::less<>>;

// All that a rank has learned and counted. A checkpoint holds it, as it is between windows.
struct TrainingState {
  TrainingState(const Assignment& assignment, Weights weights, const DeviceContext& compute)
      : store(assignment, std::move(weights), compute),
        seed(assignment.settings().seed),
        counter(assignment.settings().accumulation_steps, assignment.settings().replicas),
        rate(assignment.settings().scheduler),
        loss_scale(assignment.settings().loss_scale) {}

  // Adds the live controls that have been used, which ranks must have set alike.
  void write_controls_to(Terms& terms) const {
    rate.write_to(terms);
    store.frozen().write_to(terms);
  }

  ParameterStore store;
  HostBuffers host_buffers;
  std::uint64_t seed;  // The config's, or a checkpoint's.
  StepCounter counter;
  RateSchedule rate;
  LossScale loss_scale;
  std::atomic<double> loss_factor_read = 1;  // The last that the host asked for.
  checkpoint::Ratings ratings;
  WindowTally tally;
  StopRequest stop;
};

}  // namespace headrace
