#pragma once

#include <map>
#include <span>

#include "engine/chunk_runner.hpp"
#include "engine/link.hpp"
#include "engine/queue.hpp"

namespace headrace {

// Carries out one rank's actions for one run, whatever the schedule. It trusts the order of the
// actions, which the checker has proved sound.
class Executor {
 public:
  Executor(Stage& stage, Desk& desk, const RunRequest& request, const RunPlan& plan,
           Queue::Reader* queue, RunResult& result);

  Task<> run();

 private:
  void open_links(int chunk);

  Task<> perform(std::span<const Action> actions);
  Task<> receive(Link& link, const Action& action, Phase transfer, Phase idle);
  Task<> send(Link& link, const Action& action, Phase transfer);
  Task<> forward(const Action& action, bool backward_is_next);
  Task<> backward(const Action& action);
  Task<> reduce();
  Task<> end_evaluation();
  Task<> await_sends();

  Task<Bundle> take_from_queue(int micro_batch);
  Status record_loss(const Tape& tape, const ReportedLoss& reported);
  void book_loss(int micro_batch, MicroBatchLoss loss, std::span<const LossTerm> terms);
  Status keep_outputs(const Tape& tape);
  Task<> settle_expected_weight();

  [[nodiscard]] bool is_last(int chunk) const { return chunk + 1 == stage_.placement().chunks(); }

  Stage& stage_;
  const RunRequest& request_;
  const RunPlan& plan_;
  Queue::Reader* queue_;  // Null except on the first stage.
  RunResult& result_;

  LossBook evaluation_losses_;
  MetricBook evaluation_metrics_;
  Readback readback_;
  const RunContext run_;
  std::map<int, ChunkRunner> chunks_;
  std::map<int, Link> activations_;     // By the chunk after the cut.
  std::map<int, Link> gradients_;       // Likewise.
  std::optional<double> first_weight_;  // Of the run's first micro-batch, once that is known.
};

}  // namespace headrace
