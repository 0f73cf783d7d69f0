#pragma once

#include <optional>

#include "transport/transport.hpp"

namespace headrace::ucx {

// UCX calls the CUDA driver on whichever thread drives it, and expects a context there.
class DeviceVisit {
 public:
  explicit DeviceVisit(const std::optional<DeviceAccess>& access)
      : access_(access), selected_(access ? access->select(access->device) : nullptr) {}
  DeviceVisit(const DeviceVisit&) = delete;
  DeviceVisit& operator=(const DeviceVisit&) = delete;

  ~DeviceVisit() {
    if (access_) {
      access_->restore(selected_);
    }
  }

 private:
  const std::optional<DeviceAccess>& access_;
  void* selected_;
};

}  // namespace headrace::ucx
