#include "device/cuda/memory.hpp"

#include "base/cuda/allocate.hpp"

namespace headrace::cuda {

Result<Buffer> DeviceMemory::allocate(std::size_t size) {
  return Buffer(TRY(allocate_on_device(device_, size)), size);
}

Result<Buffer> PinnedMemory::allocate(std::size_t size) {
  return Buffer(TRY(allocate_pinned(device_, size)), size);
}

}  // namespace headrace::cuda
