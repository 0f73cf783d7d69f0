#pragma once

#include <map>
#include <vector>

#include "state/paging_plan.hpp"
#include "state/store.hpp"

namespace headrace {

// For one run, makes each layer's weights whole on the device ahead of its work, from an offload or
// from the other replicas. Under ZeRO 3 it also reduces each backward's gradients, and drops them.
//
// While the host computes one item, the pager fetches for the next and reduces for the last. What
// it does follows from the schedule alone, so the replicas need not tell each other.
class Pager {
 public:
  struct Item {
    int layer = 0;
    bool is_backward = false;
  };

  // `items` are the run's, in order. A replica with fewer micro-batches still has to acquire and
  // release those that it lacks, since the others need its shards.
  Pager(ParameterStore& store, const DeviceContext& compute, Connections& connections,
        const Assignment& assignment, std::vector<Item> items);

  Task<> run();
  [[nodiscard]] bool is_finished() const { return is_finished_; }

  // For each item in turn: once it is ready, gives its parameters and their gradients memory; and
  // takes that away again.
  [[nodiscard]] bool is_ready(int layer) const;
  Status acquire(int layer);
  void release(int layer);

 private:
  // A layer's weights, by use. Until they are whole, they have only this replica's shards.
  struct LiveLayer {
    std::vector<Tensor> weights;
    bool is_whole = false;
  };

  // One micro-batch's gradient, from a backward that is done.
  struct Gradient {
    Weights::Use use;
    Tensor values;
  };

  [[nodiscard]] std::span<const Weights::Use> uses_of(int layer) const {
    return store_.weights().of_layer(layer);
  }

  Task<> make_ready(std::size_t item);
  Task<> transfer_beside(std::size_t item, std::span<const Gradient> gradients);
  Task<> complete(std::vector<Task<>> operations);

  Status load(std::size_t item, bool is_due);
  Status load_ahead_of(std::size_t item);
  void forget_dropped();
  void gather(int layer, std::vector<Task<>>& operations);
  void reduce(std::span<const Gradient> gradients, std::vector<Task<>>& operations);
  Status add_to_shards(std::span<const Gradient> gradients);

  ParameterStore& store_;
  const DeviceContext& compute_;
  Collectives& collectives_;
  const Group gathering_;
  const Group reducing_;
  const bool is_sharded_;
  const bool is_offloaded_;
  const std::vector<Item> items_;  // Those whose layers have parameters.
  const int lead_;
  PagingPlan plan_;

  std::map<int, LiveLayer> live_;
  std::vector<Gradient> latest_gradients_;
  std::size_t ready_ = 0;  // These three count items.
  std::size_t acquired_ = 0;
  std::size_t released_ = 0;
  bool is_finished_ = false;
};

}  // namespace headrace
