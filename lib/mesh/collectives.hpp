#pragma once

#include "mesh/group.hpp"
#include "tensor/tensor.hpp"

namespace headrace {

// The tensors that belong to each member of a group.
using Shards = std::vector<std::vector<Tensor>>;

// Any dtype can be gathered, but Device::sum() adds only f32.
inline Status check_summable(const Shards& shards) {
  for (const std::vector<Tensor>& shard : shards) {
    for (const Tensor& piece : shard) {
      if (piece.layout.dtype() != DType::f32) {
        return fail(Code::argument, "cannot sum {} over ranks", to_string(piece.layout));
      }
    }
  }
  return {};
}

// Sums and shares tensors in the device's memory. All members of a group must start the same
// operations in the same order, and the group must outlive its tasks.
class Collectives {
 public:
  // What an implementation asks of its caller.
  struct Rules {
    // Operations go one at a time, in an order that holds across groups too.
    bool one_order = false;
    // They may not start while this rank's activations or their gradients are under way.
    bool after_transfers = false;
  };

  virtual ~Collectives() = default;

  [[nodiscard]] virtual Rules rules() const { return {}; }

  // Leaves in this member's shard the sum of everyone's copy of it.
  virtual Task<> reduce_scatter(const Group& group, Shards shards) = 0;

  // Overwrites every shard with its member's copy.
  virtual Task<> all_gather(const Group& group, Shards shards) = 0;

  // The one and then the other.
  virtual Task<> all_reduce(const Group& group, Shards shards) = 0;

  // An operation whose task has ended may still be running beside the device's other work. What the
  // device is asked to do after this call waits for it.
  virtual Status join() { return {}; }

  // For the counter of that name.
  [[nodiscard]] virtual std::int64_t nccl_operations() const { return 0; }
};

}  // namespace headrace
