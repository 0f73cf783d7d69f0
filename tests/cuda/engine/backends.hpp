// The engine's back ends, opened as it opens them, for the conformance suites.
#pragma once

#include <cmath>
#include <future>
#include <vector>

#include "cuda/engine/gpu.hpp"
#include "engine/backend.hpp"
#include "engine/world.hpp"
#include "support/worlds.hpp"
#include "tensor/buffer_pool.hpp"

namespace headrace::gpu_testing {

using testing::unwrap;

// One rank's world and back end.
struct Post {
  static constexpr WorldSettings patience{Seconds(60), Seconds(60), Seconds(60)};

  Post(std::unique_ptr<Transport> transport, const DeviceSettings& wish)
      : world(std::move(transport), patience),
        backend(unwrap(open_backend(world, {.device = wish}))),
        device(*backend.device),
        pool(std::make_shared<BufferPool>(backend.device)) {}

  // Queued, so that it is not there yet on return.
  template <typename T>
  Buffer upload(const std::vector<T>& values) {
    const Buffer source = Buffer::borrow(const_cast<T*>(values.data()), values.size() * sizeof(T));
    Buffer target = unwrap(device.allocate(source.size()));
    device.copy(target, unwrap(device.upload(source, *pool)));
    return target;
  }

  template <typename T>
  std::vector<T> download(const Buffer& buffer) {
    std::vector<T> values(buffer.size() / sizeof(T));
    unwrap(device.copy_now(Buffer::borrow(values.data(), buffer.size()), buffer));
    return values;
  }

  template <typename T>
  T complete(Task<T> task) {
    return unwrap(Driver(world.transport(), patience).complete(std::move(task)));
  }

  World world;
  DeviceBackend backend;
  Device& device;
  std::shared_ptr<BufferPool> pool;
};

inline Post post_alone(bool is_cuda) {
  return {std::move(unwrap(make_local_world(1)).front()), {.is_cuda = is_cuda}};
}

// Values between -1 and 1 whose sums depend on the order of adding.
inline std::vector<float> wavy(std::int64_t count, int seed) {
  std::vector<float> values(count);
  for (std::int64_t index = 0; index < count; ++index) {
    values[index] = static_cast<float>(std::sin(1 + index * 7 + seed * 1009L));
  }
  return values;
}

}  // namespace headrace::gpu_testing
