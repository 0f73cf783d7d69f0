#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "pipeline/layer_work.hpp"
#include "state/reducer.hpp"

namespace headrace {

// Takes micro-batches through one chunk's layers during a run, offering each layer to the host.
// Forwards, backwards and weight halves each come in the order of the micro-batches.
class ChunkRunner {
 public:
  struct Forward {
    MicroBatchTensors* tensors = nullptr;  // Valid until the next call.
    std::optional<ReportedLoss> loss;      // If the model's last layer is here and reported one.
  };

  ChunkRunner(const RunContext& run, const ChunkRoutes& routes, RunTotals& totals,
              Reducer& reducer);

  // Layers whose backward comes next are not worth forgetting and recomputing.
  Task<Forward> forward(Bundle inputs, bool backward_is_next);

  // The tensors whose backward is due, into which to load their gradients.
  [[nodiscard]] MicroBatchTensors& next_backward() { return *in_flight_[awaiting_weights_]; }

  // Gives the gradients of the chunk's inputs. With `split`, layers that can put their weight
  // halves off do so, until backward_weights().
  Task<Bundle> backward(bool split);
  Task<> backward_weights();

  // Frees the oldest micro-batch's slot. In training, its last backward does that.
  void retire();

 private:
  // Every layer's work reaches the host here, and its parameters are in use until this ends.
  [[nodiscard]] auto offer(LayerWork& work) const { return run_.pending.offer(work); }

  [[nodiscard]] LayerWork::Place place(MicroBatchTensors& tensors, std::size_t position) const;

  // The layers that are forgotten and recomputed together with this one.
  [[nodiscard]] MicroBatchTensors::Range group_of(std::size_t position) const;

  Task<> recompute(MicroBatchTensors& tensors, MicroBatchTensors::Range layers);
  Task<> run_backward(MicroBatchTensors& tensors, std::size_t position, WorkKind kind);

  const RunContext& run_;
  const ChunkRoutes& routes_;
  RunTotals& totals_;
  Reducer& reducer_;
  std::size_t interval_;  // Layers in a group that is recomputed; 0 if none is.
  bool can_split_;
  std::deque<std::unique_ptr<MicroBatchTensors>> in_flight_;
  std::size_t awaiting_weights_ = 0;  // So many of the oldest have had their input halves.
  std::vector<std::unique_ptr<MicroBatchTensors>> idle_;
};

}  // namespace headrace
