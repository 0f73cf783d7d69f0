#include "models/kernels/cuda/memory.hpp"

#include <algorithm>
#include <utility>

#include "base/cuda/allocate.hpp"

namespace headrace::models::gpu {

Result<Buffer> allocate_on(int device, std::size_t bytes) {
  if (bytes == 0) {
    return Buffer();
  }
  return Buffer(TRY(cuda::allocate_on_device(device, bytes)), bytes);
}

Result<std::byte*> GrowingMemory::reserve(Buffer& buffer, std::int64_t bytes) {
  if (static_cast<std::size_t>(bytes) > buffer.size()) {
    // By half at least, or shapes that creep up would leave many buffers behind.
    const std::size_t size = std::max<std::size_t>(bytes, buffer.size() + buffer.size() / 2);
    Buffer larger = TRY(allocate_on(device_, size));
    outgrown_.push_back(std::exchange(buffer, std::move(larger)));
  }
  return buffer.data();
}

}  // namespace headrace::models::gpu
