#pragma once

#include <map>
#include <vector>

#include "device/device_context.hpp"
#include "state/optimizer_state.hpp"

namespace headrace {

// Some of a shard of the optimizer's state, on the device. What is offloaded is a copy.
struct StagedShard {
  std::size_t index = 0;  // Among the optimizer state's shards.
  Segment segment;
  Tensor weights = Tensor::vector(DType::f32, {});
  std::optional<Tensor> narrow;  // Where the weights are masters: room for them, rounded.
  std::map<std::string, Tensor, std::less<>> state;
};

// Brings batches of shards to the device one after another, and takes them back. The next batch
// comes, and the last one goes, while this one is computed on.
class ShardStream {
 public:
  // Only `index` and `segment` are filled in.
  using Batch = std::vector<StagedShard>;

  ShardStream(OptimizerState& state, const DeviceContext& compute, std::vector<Batch> batches)
      : state_(state), compute_(compute), batches_(std::move(batches)) {}

  [[nodiscard]] std::size_t size() const { return batches_.size(); }

  // For each batch in turn, and then finish().
  Task<std::span<StagedShard>> take();
  Status give_back();
  Task<> finish();

 private:
  Status fetch(StagedShard& staged);
  [[nodiscard]] StoredTensor part_of(const StoredTensor& whole, const StagedShard& staged) const;

  OptimizerState& state_;
  const DeviceContext& compute_;
  std::vector<Batch> batches_;
  std::vector<Offloader::Wait> arrivals_;  // Of the batches asked for so far.
  std::size_t given_back_ = 0;
};

}  // namespace headrace
