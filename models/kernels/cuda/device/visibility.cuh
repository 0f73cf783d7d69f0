// Which keys a query attends to, and which of their weights it drops. Positions here count from the
// start of a sequence, which may hold many samples.
#pragma once

#include "models/kernels/cuda/device/pack.cuh"

namespace headrace::models::gpu {

struct Interval {
  int begin = 0;
  int end = 0;
};

// A position beyond the sequence's end counts as its last.
class Token {
 public:
  __device__ __forceinline__ Token(const AttentionJob& job, std::int64_t sequence,
                                   std::int64_t position)
      : job_(job),
        position_(smaller(position, job.heads.length - 1)),
        place_(job.samples.place_of(sequence * job.heads.length + position_)) {}

  // Those that its query sees.
  __device__ __forceinline__ Interval keys() const {
    const std::int64_t earlier = smaller(place_.position, job_.window - 1);
    return {static_cast<int>(position_ - earlier), static_cast<int>(position_ + 1)};
  }

  // Those that see its key.
  __device__ __forceinline__ Interval queries() const {
    const std::int64_t count = smaller(place_.tokens_left, job_.window);
    return {static_cast<int>(position_), static_cast<int>(position_ + count)};
  }

  // Of its query's weights. A mask counts keys from the start of the sample, and adds that count
  // to the low half of the key. So that start is taken off the low half here.
  __device__ __forceinline__ std::uint64_t random_key(std::uint64_t head) const {
    const std::uint64_t of_head =
        mix(mix(job_.random_keys[place_.sample], job_.dropout.salt), head);
    const std::uint64_t key = mix(of_head, static_cast<std::uint64_t>(place_.position));
    const auto start = static_cast<std::uint64_t>(position_ - place_.position);
    return key >> 32U << 32U | static_cast<std::uint32_t>(key - start);
  }

 private:
  const AttentionJob& job_;
  std::int64_t position_;
  Samples::Place place_;
};

}  // namespace headrace::models::gpu
