#include "device/cuda/memory.hpp"

#include <atomic>

#include "base/cuda/allocate.hpp"

namespace headrace::cuda {
namespace {

std::atomic<MemoryRequests*> shortages = nullptr;

}  // namespace

void send_shortages_to(MemoryRequests& requests) { shortages = &requests; }

Result<Buffer> DeviceMemory::allocate(std::size_t size) {
  Result<Block> block = allocate_on_device(device_, size);
  MemoryRequests* const requests = shortages;
  const bool is_short = !block.ok() && block.error().code == Code::memory;
  if (is_short && requests != nullptr && requests->ask({device_, size})) {
    block = allocate_on_device(device_, size);
  }
  return Buffer(TRY(std::move(block)), size);
}

Result<Buffer> PinnedMemory::allocate(std::size_t size) {
  return Buffer(TRY(allocate_pinned(device_, size)), size);
}

}  // namespace headrace::cuda
