// The layers' own memory on a GPU.
#pragma once

#include <vector>

#include "base/cuda/runtime.hpp"
#include "tensor/buffer.hpp"

namespace headrace::models::gpu {

// Aligned to 256. Freeing it waits for the whole device.
Result<Buffer> allocate_on(int device, std::size_t bytes);

// Gives buffers that only grow, so that a step like the last one allocates and frees nothing.
class GrowingMemory {
 public:
  explicit GrowingMemory(int device) : device_(device) {}

  // What `buffer` held is lost if it has to grow.
  Result<std::byte*> reserve(Buffer& buffer, std::int64_t bytes);

 private:
  int device_;
  std::vector<Buffer> outgrown_;  // Kept, since freeing would wait for the whole GPU.
};

}  // namespace headrace::models::gpu
