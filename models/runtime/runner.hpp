// Joins a model to the engine's work items, through the public ABI alone.
#pragma once

#include <headrace/work.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "models/graph/blocked_loss.hpp"
#include "models/runtime/cache.hpp"
#include "models/runtime/inputs.hpp"

namespace headrace::models {

// Computes one rank's work items. The description must outlive it.
//
// The CPU checks token ids and targets before it uses them. A GPU uses them at once, and the
// engine checks them there without a wait.
class Runner {
 public:
  Runner(const Description& model, std::unique_ptr<Backend> backend);

  [[nodiscard]] Backend& backend() const { return *backend_; }

  // With a cache, the item's tokens go on from those in it, and only the last gets its logits.
  Status compute(headrace_work* work, SequenceCache* cache = nullptr);

 private:
  struct Item;

  // What spec::Layer says of a layer, asked once, since it allocates to find out.
  struct LayerFacts {
    bool needs_positions;
    bool needs_samples;
    bool has_blocked_loss;
  };

  Result<Item> read_item(headrace_work* work, std::size_t index);
  Status bind_parameters(const Item& item);
  Status bind_gradients(const Item& item);
  Status read_packing(Item& item);
  Status read_targets(Item& item);
  Status check_on_gpu(const Item& item);
  Status forward(headrace_work* work, std::size_t index, SequenceCache* cache);
  void prepare_to_generate(Item& item, SequenceCache& cache);
  Status forward_in_blocks(const Item& item);
  Status backward_in_blocks(const Item& item, const Layer::Gradients& gradients);
  Result<const LossSum*> compute_blocks(const Item& item, const Layer::Gradients* gradients);
  Status backward(headrace_work* work, std::size_t index);
  Status add_rows(const Item& item, ParameterId table, const Rows& rows) const;

  const Description& model_;
  std::unique_ptr<Backend> backend_;
  std::vector<Layer> layers_;
  std::vector<LayerFacts> facts_;
  std::int64_t moves_ = 0;  // The engine's count.

  // What the current item's Pass points into.
  std::vector<Binding> bindings_;
  std::vector<std::uint64_t> random_keys_;
  std::vector<std::int64_t> token_ids_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> target_classes_;
  std::vector<std::int64_t> labelled_;
};

}  // namespace headrace::models
