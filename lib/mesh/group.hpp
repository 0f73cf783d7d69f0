#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/exact_sum.hpp"
#include "mesh/messenger.hpp"

namespace headrace {

// Some ranks in an agreed order, and this rank's place among them.
struct Members {
  std::vector<int> ranks;
  int own = 0;

  [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
};

using Bytes = std::vector<std::uint8_t>;

using PayloadsByMember = std::vector<std::vector<Buffer>>;

// Collective operations on one route. All members must start the same ones in the same order, one
// at a time. The group must outlive its tasks.
class Group {
 public:
  using Combine = Result<Bytes> (*)(const Bytes& earlier, const Bytes& later);

  Group(Messenger& messenger, const Members& members, Route route)
      : messenger_(messenger), members_(members), route_(route) {}

  [[nodiscard]] const Members& members() const { return members_; }

  // Gives every member the root's header, and overwrites its payloads with the root's.
  Task<Bytes> broadcast(int root, Message message) const;

  // Gives the first member every member's value, in their order, and the others nothing.
  Task<std::vector<Bytes>> gather(Bytes value) const;

  // Combine small values along a tree, and give every member the result.
  Task<Bytes> all_reduce(Bytes value, Combine combine) const;
  Task<NamedSums> all_reduce(NamedSums sums) const;

  // Gives every member's payloads, which may differ in size.
  Task<PayloadsByMember> exchange(std::vector<Buffer> own, std::shared_ptr<Allocator> memory) const;

  // To and from one member.
  [[nodiscard]] Delivery send(int member, std::vector<Buffer> payloads) const;
  [[nodiscard]] Delivery send_header(int member, Bytes header) const;
  [[nodiscard]] Delivery receive_into(int member, std::vector<Buffer> buffers) const;
  [[nodiscard]] Delivery receive(int member, std::shared_ptr<Allocator> memory) const;

  // All members but this one, starting with the next so that not everyone sends to the same first.
  [[nodiscard]] std::vector<int> others() const;

 private:
  Messenger& messenger_;
  const Members& members_;
  Route route_;
};

}  // namespace headrace
