#pragma once

#include <ucp/api/ucp.h>

#include <mutex>
#include <optional>
#include <unordered_map>

#include "tensor/allocation.hpp"
#include "transport/transport.hpp"

namespace headrace::ucx {

// Registers each allocation with UCX once, and until it is freed. UCX's own cache is off, since it
// learns of frees by patching libc, so UCX would register both ends of every large message anew.
// Safe from any thread. Its lock is taken last, so memory may be freed under any other.
class Registry final : public Allocation::Observer, public std::enable_shared_from_this<Registry> {
 public:
  explicit Registry(ucp_context_h context) : context_(context) {}

  // Null if UCX refuses, as under a low `ulimit -l`. It then does what it can for each message.
  ucp_mem_h handle_of(Allocation& allocation, ucs_memory_type_t type,
                      const std::optional<DeviceAccess>& device);

  // Unregisters everything, which must be done before the context goes.
  void clear();

  void before_free(const Allocation& allocation) noexcept override;

 private:
  struct Registration {
    ucp_mem_h handle = nullptr;
    std::optional<DeviceAccess> device;
  };

  void unregister(const Registration& registration) const;

  ucp_context_h context_;
  std::mutex mutex_;
  std::unordered_map<const Allocation*, Registration> registrations_;
};

}  // namespace headrace::ucx
