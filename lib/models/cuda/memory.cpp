#include "models/cuda/memory.hpp"

#include <algorithm>
#include <bit>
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

struct Readbacks::Landing {
  Buffer memory;
  cuda::Event arrival;
};

Result<std::shared_ptr<Readbacks::Landing>> Readbacks::idle_landing(int device, std::size_t bytes) {
  for (const std::shared_ptr<Landing>& landing : landings_) {
    if (landing.use_count() == 1 && landing->memory.size() >= bytes) {
      return landing;
    }
  }
  constexpr std::size_t page = 4096;
  const std::size_t size = std::bit_ceil(std::max(bytes, page));
  const auto landing = std::make_shared<Landing>();
  landing->memory = Buffer(TRY(cuda::allocate_pinned(device, size)), size);
  cudaEvent_t event = nullptr;
  TRY(cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event"));
  landing->arrival.reset(event);
  return landings_.emplace_back(landing);
}

Result<Readback> Readbacks::start(int device, const void* source, std::size_t bytes,
                                  cudaStream_t stream) {
  const std::shared_ptr<Landing> landing = TRY(idle_landing(device, bytes));
  TRY(cuda::check(
      cudaMemcpyAsync(landing->memory.data(), source, bytes, cudaMemcpyDeviceToHost, stream),
      "copy to the host"));
  TRY(cuda::check(cudaEventRecord(landing->arrival.get(), stream), "record an event"));
  return Readback([landing]() -> Result<const void*> {
    if (!TRY(cuda::has_happened(landing->arrival))) {
      TRY(cuda::check(cudaEventSynchronize(landing->arrival.get()), "finish its work"));
    }
    return landing->memory.data();
  });
}

}  // namespace headrace::models::gpu
