#pragma once

#include <memory>

#include "device/offloader.hpp"
#include "tensor/buffer_pool.hpp"
#include "tensor/host_memory.hpp"

namespace headrace {

// A rank's device, with the pools that its short-lived tensors come from.
struct DeviceContext {
  DeviceContext(std::shared_ptr<Device> own, WakeupSignal& wakeup)
      : device(std::move(own)),
        pool(std::make_shared<BufferPool>(device)),
        cpu_pool(device->place().device_type == kDLCPU
                     ? pool
                     : std::make_shared<BufferPool>(std::make_shared<HostMemory>())),
        offloader(std::make_unique<Offloader>(*device, wakeup)) {}

  std::shared_ptr<Device> device;
  std::shared_ptr<BufferPool> pool;
  std::shared_ptr<BufferPool> cpu_pool;  // The same pool, unless the device is a GPU.
  std::unique_ptr<Offloader> offloader;
};

}  // namespace headrace
