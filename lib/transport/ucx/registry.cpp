#include "transport/ucx/registry.hpp"

#include "transport/ucx/device_visit.hpp"
#include "transport/ucx/exit.hpp"

namespace headrace::ucx {

ucp_mem_h Registry::handle_of(Allocation& allocation, ucs_memory_type_t type,
                              const std::optional<DeviceAccess>& device) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = registrations_.find(&allocation); known != registrations_.end()) {
    return known->second.handle;
  }
  // These two can throw, so they come before there is anything to undo.
  allocation.add_observer(weak_from_this());
  Registration& registration = registrations_[&allocation];

  ucp_mem_map_params_t parameters{};
  parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                          UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  parameters.address = allocation.bytes().data();
  parameters.length = allocation.bytes().size();
  parameters.memory_type = type;
  const DeviceVisit visit(device);
  ucp_mem_h handle = nullptr;
  if (ucp_mem_map(context_, &parameters, &handle) == UCS_OK) {
    registration = {.handle = handle, .device = device};
  }
  return registration.handle;
}

void Registry::clear() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [allocation, registration] : registrations_) {
    unregister(registration);
  }
  registrations_.clear();
}

void Registry::before_free(const Allocation& allocation) noexcept {
  const ExitHold hold = hold_exit();
  const std::scoped_lock lock(mutex_);
  const auto node = registrations_.extract(&allocation);
  if (node && hold) {
    unregister(node.mapped());
  }
}

void Registry::unregister(const Registration& registration) const {
  if (registration.handle != nullptr) {
    const DeviceVisit visit(registration.device);
    ucp_mem_unmap(context_, registration.handle);
  }
}

}  // namespace headrace::ucx
