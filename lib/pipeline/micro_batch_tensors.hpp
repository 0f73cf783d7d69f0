#pragma once

#include <forward_list>
#include <optional>
#include <span>
#include <vector>

#include "graph/routing.hpp"
#include "wire/bundle.hpp"

namespace headrace {

// One micro-batch's tensors in one chunk, from its forward to its backward.
struct MicroBatchTensors {
  struct Value {
    std::optional<Tensor> tensor;
    bool differentiable = false;
    bool is_offloaded = false;       // Then the tensor is in the host's memory.
    std::optional<Tensor> gradient;  // The sum over the consumers whose backward is done.
  };

  // What a layer's host keeps for later items. A list, since lent views point into its entries.
  using Stashes = std::forward_list<NamedTensor>;

  // Some consecutive layers, by their positions in the chunk.
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  MicroBatchTensors(const ChunkRoutes& chunk_routes, int own_slot)
      : routes(chunk_routes),
        slot(own_slot),
        values(routes.tensor_count),
        stashes(routes.layers.size()),
        has_offloaded_stashes(routes.layers.size()) {}

  Status load_activations(Bundle bundle);
  [[nodiscard]] Bundle pack_activations();
  Status load_gradients(Bundle bundle);
  [[nodiscard]] Bundle pack_gradients();

  // Lets go of what these layers made, except for what the layers after them read.
  void forget_interior(Range layers);

  // Lets go of all that they made. Gradients that have come back for it stay.
  void forget(Range layers);

  // Lets go of every tensor.
  void clear();

  const ChunkRoutes& routes;
  const int slot;
  int micro_batch = 0;
  std::vector<Value> values;                // Never resized: lent views point into it.
  std::vector<Stashes> stashes;             // By layer of the chunk.
  std::vector<bool> has_offloaded_stashes;  // Likewise.
  bool backward_came_next = false;
  std::vector<LossTerm> loss_terms;
  double loss_factor = 0;

 private:
  void forget_unless_read_after(Range layers, int last_layer);
};

}  // namespace headrace
