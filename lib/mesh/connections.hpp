#pragma once

#include <memory>

#include "device/device_context.hpp"
#include "mesh/collectives.hpp"

namespace headrace {

// How one engine reaches the other ranks. The training state keeps no reference to it.
class Connections {
 public:
  // Without `device_transport`, the transport itself reaches the device's memory. Without
  // `collectives`, they are made of messages. `context` tells the engines of one world apart.
  Connections(Transport& transport, std::shared_ptr<PointToPoint> device_transport,
              std::unique_ptr<Collectives> collectives, const DeviceContext& compute,
              std::uint32_t context);

  // `members` must outlive the group.
  [[nodiscard]] Group group(const Members& members, Route route = {}) {
    return {messenger_, members, route};
  }

  [[nodiscard]] Messenger& messenger() { return messenger_; }
  [[nodiscard]] const Messenger& messenger() const { return messenger_; }
  [[nodiscard]] Collectives& collectives() const { return vendors_ ? *vendors_ : *of_messages_; }

  // For operations that cannot wait until a pipeline's transfers are over.
  [[nodiscard]] Collectives& collectives_beside_transfers() const {
    return collectives().rules().after_transfers ? *of_messages_ : collectives();
  }

  void release_idle_memory() const;

 private:
  std::shared_ptr<PointToPoint> device_transport_;
  std::unique_ptr<Collectives> vendors_;
  std::unique_ptr<Collectives> of_messages_;
  Messenger messenger_;
};

}  // namespace headrace
