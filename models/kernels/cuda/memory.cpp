#include "models/kernels/cuda/memory.hpp"

#include <utility>

#include "base/cuda/allocate.hpp"
#include "models/kernels/gpu_sizes.hpp"

namespace headrace::models::gpu {

Result<Buffer> allocate_on(int device, std::size_t bytes) {
  if (bytes == 0) {
    return Buffer();
  }
  return Buffer(TRY(cuda::allocate_on_device(device, bytes)), bytes);
}

Result<std::byte*> GrowingMemory::reserve(Buffer& buffer, std::int64_t bytes) {
  if (static_cast<std::size_t>(bytes) > buffer.size()) {
    Buffer larger = TRY(allocate_on(device_, grown_size(buffer.size(), bytes)));
    outgrown_.push_back(std::exchange(buffer, std::move(larger)));
  }
  return buffer.data();
}

}  // namespace headrace::models::gpu
