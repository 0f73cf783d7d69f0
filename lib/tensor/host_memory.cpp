#include "tensor/host_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/sizes.hpp"
#include "tensor/allocation.hpp"

namespace headrace {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t smallest_mapping = std::size_t{256} << 10U;

std::shared_ptr<std::byte> from_heap(std::size_t size) {
  const std::size_t padded = round_up(std::max<std::size_t>(size, 1), cache_line);
  void* data = std::aligned_alloc(cache_line, padded);
  if (data == nullptr) {
    return nullptr;
  }
  std::memset(data, 0, padded);
  return {static_cast<std::byte*>(data), std::free};
}

std::shared_ptr<std::byte> from_kernel(std::size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    return nullptr;
  }
  madvise(data, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), [size](std::byte* mapping) { munmap(mapping, size); }};
}

}  // namespace

Result<Buffer> HostMemory::allocate(std::size_t size) {
  auto data = size < smallest_mapping ? from_heap(size) : from_kernel(size);
  if (!data) {
    return fail(Code::memory, "cannot allocate {} bytes of CPU memory", size);
  }
  return Allocation::track(Buffer(std::move(data), size));
}

}  // namespace headrace
