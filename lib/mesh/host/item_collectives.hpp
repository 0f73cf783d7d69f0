#pragma once

#include <optional>
#include <vector>

#include "mesh/host/host_collective.hpp"
#include "wire/agreement.hpp"

namespace headrace {

// The collectives that a host makes inside work items, over one stage's replicas. Each member
// announces its call to the others, so even a replica whose host makes no call finds out.
class ItemCollectives {
 public:
  // Both must outlive it.
  ItemCollectives(Messenger& messenger, const Members& replicas);

  // `members` are some of the replicas, and `item` describes the item. Fails unless they all make
  // this call in it.
  Task<> run(Members members, HostCollective call, std::string item, ActionPlace place);

  // Fails if another replica is waiting in an item that this one has left behind.
  Status check_none_missed(ActionPlace reached);

 private:
  // The next announcement from one replica.
  struct Inbox {
    int rank = 0;
    std::optional<Delivery> arrival;
    std::optional<Result<Announcement>> arrived;  // An error stays, as that rank has left.
  };

  bool has_arrived(Inbox& inbox);

  Messenger& messenger_;
  int own_rank_;
  std::vector<Inbox> inboxes_;
};

}  // namespace headrace
