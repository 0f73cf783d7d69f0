// Memory from CUDA, for both of its modules. Each block is freed with its device selected.
#pragma once

#include <algorithm>

#include "base/cuda/runtime.hpp"

namespace headrace::cuda {

using Block = std::shared_ptr<std::byte>;

inline Block own_memory(void* memory, int device, cudaError_t (*release)(void*)) {
  return {static_cast<std::byte*>(memory), [device, release](std::byte* block) {
            const DeviceScope scope(device);
            release(block);
          }};
}

inline Result<Block> allocate_on_device(int device, std::size_t bytes) {
  const DeviceScope scope(device);
  void* memory = nullptr;
  const Status allocated =
      check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)), "allocate memory");
  if (allocated.ok()) {
    return own_memory(memory, device, cudaFree);
  }
  std::size_t available = 0;
  std::size_t total = 0;
  if (allocated.error().code != Code::memory || cudaMemGetInfo(&available, &total) != cudaSuccess) {
    return allocated.error();
  }
  return fail(Code::memory, "GPU {} has too little memory for {} bytes: {} of its {} MiB are free",
              device, bytes, available >> 20U, total >> 20U);
}

inline Result<Block> allocate_pinned(int device, std::size_t bytes) {
  const DeviceScope scope(device);
  void* memory = nullptr;
  TRY(check(cudaHostAlloc(&memory, std::max<std::size_t>(bytes, 1), cudaHostAllocPortable),
            fmt::format("pin {} bytes of CPU memory", bytes)));
  return own_memory(memory, device, cudaFreeHost);
}

}  // namespace headrace::cuda
