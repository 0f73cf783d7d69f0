#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/layer_work.hpp"

namespace headrace {

// What the parts of one run have in common.
struct RunContext {
  Stage& stage;
  Desk& desk;
  const RunRequest& request;
  const RunPlan& plan;
  MetricBook& metrics;
  Readback& readback;

  [[nodiscard]] bool is_training() const { return plan.mode == Mode::training; }

  // Tells the timers. They do not break an evaluation down.
  void enter(Phase phase, int chunk = -1, int micro_batch = -1) const;
};

// Takes micro-batches through one chunk's layers during a run, offering each layer to the host.
// Forwards, backwards and weight halves each come in the order of the micro-batches.
class ChunkRunner {
 public:
  struct Forward {
    Tape* tape = nullptr;              // Valid until the next call.
    std::optional<ReportedLoss> loss;  // If the model's last layer is here and reported one.
  };

  ChunkRunner(const RunContext& run, const ChunkRoutes& routes);

  // Layers whose backward comes next are not worth forgetting and recomputing.
  Task<Forward> forward(Bundle inputs, bool backward_is_next);

  // The tape whose backward is due, into which to load its gradients.
  [[nodiscard]] Tape& next_backward() { return *in_flight_[awaiting_weights_]; }

  // Gives the gradients of the chunk's inputs. With `split`, layers that can put their weight
  // halves off do so, until backward_weights().
  Task<Bundle> backward(bool split);
  Task<> backward_weights();

  // Frees the oldest micro-batch's slot. In training, its last backward does that.
  void retire();

 private:
  [[nodiscard]] LayerWork::Place place(Tape& tape, std::size_t position) const;

  // The layers that are forgotten and recomputed together with this one.
  [[nodiscard]] Tape::Range group_of(std::size_t position) const;

  Task<> recompute(Tape& tape, Tape::Range layers);
  Task<> run_backward(Tape& tape, std::size_t position, WorkKind kind);

  const RunContext& run_;
  const ChunkRoutes& routes_;
  std::size_t interval_;  // Layers in a group that is recomputed; 0 if none is.
  bool can_split_;
  std::deque<std::unique_ptr<Tape>> in_flight_;
  std::size_t awaiting_weights_ = 0;  // So many of the oldest have had their input halves.
  std::vector<std::unique_ptr<Tape>> idle_;
};

}  // namespace headrace
