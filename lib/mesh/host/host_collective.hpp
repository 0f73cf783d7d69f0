#pragma once

#include <optional>
#include <string>

#include "device/device_context.hpp"
#include "mesh/group.hpp"
#include "mesh/host/reduction.hpp"
#include "tensor/view.hpp"

namespace headrace {

// What a host asks of a group. For an operation in place, the input is the output.
struct CollectiveRequest {
  enum class Kind : std::uint8_t { all_reduce, broadcast, all_gather, reduce_scatter, all_to_all };

  Kind kind;
  View input;
  View output;
  Reduction reduction = Reduction::sum;
  int root = 0;

  // For example "an all-reduce (sum)", and "f32[2, 4]". Members must have both alike.
  [[nodiscard]] std::string operation() const;
  [[nodiscard]] std::string operand() const { return to_string(input.layout()); }
};

// One such request, checked and ready to run. It is made of messages in the CPU's memory on either
// device, so its sums have one order, and it cannot deadlock with NCCL's kernels.
class HostCollective {
 public:
  // Changes nothing of the host's. `compute` is needed only for tensors on a GPU.
  static Result<HostCollective> prepare(const CollectiveRequest& request, int members,
                                        const DeviceContext* compute);

  [[nodiscard]] const CollectiveRequest& request() const { return request_; }

  // Once the members are known to have the same request. This object must outlive the task.
  Task<> run(const Group& group) const;

 private:
  HostCollective(const CollectiveRequest& request, Device* device)
      : request_(request), device_(device) {}

  // By member.
  using Parts = std::vector<Buffer>;

  Task<> reduce_scatter(const Group& group, Parts inputs, Buffer output) const;

  CollectiveRequest request_;
  Device* device_;
  Reduce reduce_ = nullptr;
  Buffer input_;  // These are in the CPU's memory.
  Buffer output_;
  std::optional<Buffer> output_on_device_;
};

}  // namespace headrace
