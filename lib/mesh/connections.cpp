#include "mesh/connections.hpp"

#include "mesh/host/ordered_collectives.hpp"

namespace headrace {

Connections::Connections(Transport& transport, std::shared_ptr<PointToPoint> device_transport,
                         std::unique_ptr<Collectives> collectives, const DeviceContext& compute,
                         std::uint32_t context)
    : device_transport_(std::move(device_transport)),
      vendors_(std::move(collectives)),
      of_messages_(std::make_unique<OrderedCollectives>(*compute.device, *compute.pool)),
      messenger_(transport, device_transport_ ? *device_transport_ : transport, context) {}

void Connections::release_idle_memory() const {
  if (device_transport_) {
    device_transport_->release_idle_memory();
  }
}

}  // namespace headrace
