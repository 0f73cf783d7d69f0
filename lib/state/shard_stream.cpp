#include "state/shard_stream.hpp"

namespace headrace {

Task<std::span<StagedShard>> ShardStream::take() {
  while (arrivals_.size() < std::min(given_back_ + 2, batches_.size())) {
    for (StagedShard& staged : batches_[arrivals_.size()]) {
      CO_TRY(fetch(staged).within("offloaded optimizer state"));
    }
    arrivals_.push_back(compute_.offloader->so_far());
  }
  co_await arrivals_[given_back_];
  co_return std::span(batches_[given_back_]);
}

Status ShardStream::give_back() {
  Offloader& offloader = *compute_.offloader;
  for (const StagedShard& staged : std::exchange(batches_[given_back_++], {})) {
    const OptimizerState::Shard& shard = state_.shards()[staged.index];
    TRY(offloader.write(part_of(shard.weights, staged), staged.weights.buffer));
    if (staged.narrow) {
      TRY(offloader.write(state_.values_of(staged.segment), staged.narrow->buffer));
    }
    for (const auto& [name, values] : staged.state) {
      TRY(offloader.write(part_of(shard.state.at(name), staged), values.buffer));
    }
  }
  return {};
}

Task<> ShardStream::finish() {
  co_await compute_.offloader->so_far();
  co_return {};
}

Status ShardStream::fetch(StagedShard& staged) {
  Offloader& offloader = *compute_.offloader;
  Allocator& pool = *compute_.pool;
  const OptimizerState::Shard& shard = state_.shards()[staged.index];
  staged.weights = TRY(offloader.fetch(part_of(shard.weights, staged), pool));
  if (state_.has_master(staged.segment)) {
    staged.narrow = TRY(Offloader::room_for(state_.values_of(staged.segment), pool));
  }
  for (const auto& [name, values] : shard.state) {
    staged.state.emplace(name, TRY(offloader.fetch(part_of(values, staged), pool)));
  }
  return {};
}

StoredTensor ShardStream::part_of(const StoredTensor& whole, const StagedShard& staged) const {
  const Segment& shard = state_.shards()[staged.index].segment;
  return whole.slice(staged.segment.offset - shard.offset, staged.segment.length);
}

}  // namespace headrace
