#pragma once

#include "device/device.hpp"
#include "mesh/collectives.hpp"

namespace headrace {

// Collectives made of messages. Each member adds all the terms of its own shard in the members'
// order; in a ring, the order would depend on the element's place.
class OrderedCollectives final : public Collectives {
 public:
  OrderedCollectives(Device& device, Allocator& scratch) : device_(device), scratch_(scratch) {}

  Task<> reduce_scatter(const Group& group, Shards shards) override;
  Task<> all_gather(const Group& group, Shards shards) override;
  Task<> all_reduce(const Group& group, Shards shards) override;

 private:
  Device& device_;
  Allocator& scratch_;
};

}  // namespace headrace
