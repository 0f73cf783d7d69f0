#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "pipeline/layer_offer.hpp"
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

  ChunkRunner(const RunContext& run, const ChunkRoutes& routes, RunTotals& totals, Reducer& reducer,
              std::optional<Pager>& pager);

  // Layers whose backward comes next are not worth forgetting and recomputing.
  Task<Forward> forward(Bundle inputs, bool backward_is_next);

  // The tensors whose backward is due, into which to load their gradients.
  [[nodiscard]] MicroBatchTensors& next_backward() { return *in_flight_[awaiting_weights_]; }

  // Gives the gradients of the chunk's inputs. With `split`, layers that can put their weight
  // halves off do so, until backward_weights().
  Task<Bundle> backward(bool split);
  Task<> backward_weights();

  // Appends the items that an action gives the host. `is_back_to_back` is what forward() was told.
  void list_items(ActionKind kind, bool is_back_to_back, std::vector<Pager::Item>& items) const;

  // Frees the oldest micro-batch's slot. In training, its last backward does that.
  void retire();

 private:
  // Layers whose tensors are let go, recomputed and offloaded together.
  struct LayerGroup : MicroBatchTensors::Range {
    bool is_recomputed = false;
  };

  static std::vector<LayerGroup> group_layers(const Blueprint& blueprint,
                                              const ChunkRoutes& routes);

  [[nodiscard]] LayerOffer offer(LayerWork& work) const {
    return {work, run_.pending, pager_ ? &*pager_ : nullptr};
  }

  [[nodiscard]] LayerWork::Place place(MicroBatchTensors& tensors, std::size_t position) const;

  // Whether a training forward leaves what the group's backward needs.
  [[nodiscard]] bool is_kept(const LayerGroup& group, bool backward_is_next) const {
    return !group.is_recomputed || (backward_is_next && &group == &groups_.back());
  }

  Task<> offload(MicroBatchTensors& tensors, const LayerGroup& group) const;
  Task<> restore(MicroBatchTensors& tensors, std::size_t group) const;
  Task<> recompute(MicroBatchTensors& tensors, MicroBatchTensors::Range layers);
  Task<> run_backward(MicroBatchTensors& tensors, std::size_t position, WorkKind kind);

  const RunContext& run_;
  const ChunkRoutes& routes_;
  RunTotals& totals_;
  Reducer& reducer_;
  std::optional<Pager>& pager_;
  std::vector<LayerGroup> groups_;
  bool offloads_;
  bool can_split_;
  std::deque<std::unique_ptr<MicroBatchTensors>> in_flight_;
  std::size_t awaiting_weights_ = 0;  // So many of the oldest have had their input halves.
  std::vector<std::unique_ptr<MicroBatchTensors>> idle_;
};

}  // namespace headrace
