// Memory straight from CUDA. It is not cleared, and freeing it waits for the whole device, so it
// belongs under a BufferPool.
#pragma once

#include "device/memory_requests.hpp"
#include "tensor/buffer.hpp"

namespace headrace::cuda {

// From now on, an allocation that a GPU refuses asks there, and is then tried again.
void send_shortages_to(MemoryRequests& requests);

class DeviceMemory final : public Allocator {
 public:
  explicit DeviceMemory(int device) : device_(device) {}

  Result<Buffer> allocate(std::size_t size) override;

 private:
  int device_;
};

// CPU memory that a GPU can copy to and from while it computes.
class PinnedMemory final : public Allocator {
 public:
  explicit PinnedMemory(int device) : device_(device) {}

  Result<Buffer> allocate(std::size_t size) override;

 private:
  int device_;
};

}  // namespace headrace::cuda
