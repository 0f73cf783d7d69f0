#pragma once

#include <span>
#include <vector>

#include "mesh/collectives.hpp"
#include "state/parameter.hpp"

namespace headrace {

// Gradients that are reduced together. Each replica sums one shard of it, and under ZeRO updates
// it.
struct Bucket {
  bool sparse = false;  // Its gradients travel as rows, so it only divides the update.
  bool tied = false;
  std::vector<std::vector<Segment>> shards;  // By replica.

  // The tensors that `locate` gives for the segments.
  template <typename Locate>
  [[nodiscard]] Shards tensors(const Locate& locate) const {
    Shards all(shards.size());
    for (std::size_t replica = 0; replica < shards.size(); ++replica) {
      for (const Segment& segment : shards[replica]) {
        all[replica].push_back(locate(segment));
      }
    }
    return all;
  }
};

// For each parameter in `segments`, the replica that is to have all of it, so that the replicas'
// loads, with what they have in `buckets`, come out even.
[[nodiscard]] std::vector<int> choose_owners(std::size_t parameters, std::vector<Segment> segments,
                                             int replicas, std::span<const Bucket> buckets);

// Appends buckets that cover some whole parameters, in the order in which a backward pass completes
// their gradients. Each bucket is divided evenly, unless `owners` has a replica for each parameter.
void plan_buckets(std::span<const Parameter> parameters, std::vector<Segment> segments,
                  int replicas, std::span<const int> owners, std::int64_t bucket_elements,
                  std::vector<Bucket>& buckets);

// One replica's segments of all buckets, in the model's order, with neighbours joined.
[[nodiscard]] std::vector<Segment> segments_of(std::span<const Bucket> buckets, int replica);

}  // namespace headrace
