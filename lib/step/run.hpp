// What a host asks of a run, and what it gets back.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "schedule/schedule.hpp"
#include "telemetry/telemetry.hpp"
#include "tensor/scalar.hpp"
#include "wire/manifest.hpp"

namespace headrace {

struct RunRequest {
  Mode mode = Mode::training;
  int limit = 0;
  bool wants_loss = true;
  bool broadcasts_loss = true;
  bool keeps_losses = false;
  bool keeps_outputs = false;
  bool is_trial = false;
};

struct MicroBatchLoss {
  double sum = 0;
  double weight = 0;
};

// The same as its host gave it, which may be on a GPU.
struct ReportedLoss {
  Scalar sum;
  Scalar weight;
};

// Each layer's name and costs, in order.
using LayerCosts = std::vector<std::pair<std::string, Graph::MeasuredCosts>>;

struct RunResult {
  bool is_end_of_data = false;
  std::int64_t steps = 0;
  int micro_batches = 0;
  int stop_reason = 0;
  std::optional<StepResult> step;
  std::optional<double> weight;
  std::optional<MeanLoss> loss;
  std::vector<Metric> metrics;
  Report report;
  std::vector<MicroBatchLoss> losses;             // By micro-batch, if kept.
  std::vector<std::vector<NamedTensor>> outputs;  // Likewise.
  LayerCosts costs;                               // Of a trial.

  // What telemetry is told of it, once it has ended.
  [[nodiscard]] Findings findings(const History& history) const {
    return {.reached = {.steps = history.steps, .samples = history.samples},
            .skipped_steps = history.steps - history.updates,
            .loss = loss,
            .metrics = metrics};
  }
};

}  // namespace headrace
