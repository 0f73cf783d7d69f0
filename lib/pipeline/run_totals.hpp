#pragma once

#include <optional>
#include <span>

#include "pipeline/micro_batch_tensors.hpp"
#include "pipeline/run_context.hpp"
#include "step/readback.hpp"

namespace headrace {

// Gathers one run's losses, metrics and kept outputs: into the window's tally in training, and into
// books of its own in an evaluation.
class RunTotals {
 public:
  RunTotals(const RunContext& run, RunResult& result);

  [[nodiscard]] MetricBook& metrics() {
    return run_.is_training() ? run_.state.tally.metrics : evaluation_metrics_;
  }
  [[nodiscard]] Readback& readback() { return readback_; }

  // For the last chunk, after each forward.
  Status record_loss(const MicroBatchTensors& tensors, const ReportedLoss& reported);
  Status keep_outputs(const MicroBatchTensors& tensors);

  // In a backward of the last layer.
  Status add_to_loss(int micro_batch, const Scalar& sum);

  // On the last stage, before its first backward of a window. Collective over its replicas.
  Task<> settle_expected_weight(Connections& connections);

  // Fills in the result's loss and metrics. Collective.
  Task<> end_evaluation(Connections& connections);

 private:
  void book_loss(int micro_batch, MicroBatchLoss loss, std::span<const LossTerm> terms);

  const RunContext& run_;
  RunResult& result_;
  LossBook evaluation_losses_;
  MetricBook evaluation_metrics_;
  Readback readback_;
  std::optional<double> first_weight_;  // Of the run's first micro-batch, once that is known.
};

}  // namespace headrace
