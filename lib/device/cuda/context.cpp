#include "device/cuda/context.hpp"

#include <cstdlib>

#include "base/cuda/usable.hpp"
#include "base/hash.hpp"
#include "device/cuda/memory.hpp"

namespace headrace::cuda {

Result<std::shared_ptr<Context>> Context::open(int device, WakeupSignal& wakeup) {
  TRY(check_usable(device));
  const DeviceScope scope(device);
  TRY(check(cudaSetDevice(device), fmt::format("start on GPU {}", device)));
  std::array<Stream, stream_count> streams;
  for (Stream& stream : streams) {
    stream = TRY(make_stream());
  }
  return std::shared_ptr<Context>(new Context(device, wakeup, std::move(streams)));
}

Context::Context(int index, WakeupSignal& own_pulse, std::array<Stream, stream_count> streams)
    : device(index),
      wakeup(own_pulse),
      compute(std::move(streams[0])),
      outgoing(std::move(streams[1])),
      incoming(std::move(streams[2])),
      reduction(std::move(streams[3])),
      pinned(std::make_shared<BufferPool>(std::make_shared<PinnedMemory>(index))),
      watcher(index, compute.get(), own_pulse) {}

// The host may free its own memory once the engine has gone, so nothing may still be using it.
Context::~Context() {
  watcher.stop();
  closing_.emplace(device);
  for (const Stream* stream : {&compute, &outgoing, &incoming, &reduction}) {
    cudaStreamSynchronize(stream->get());
  }
}

void Context::reach_directly(int peer) const {
  const DeviceScope scope(device);
  int can_access = 0;
  if (peer != device && cudaDeviceCanAccessPeer(&can_access, device, peer) == cudaSuccess &&
      can_access != 0) {
    cudaDeviceEnablePeerAccess(peer, 0);
  }
  // It may have been enabled already. Copies work either way.
  cudaGetLastError();
}

void Context::fail_world_unless(const Status& status) const {
  if (!status.ok()) {
    wakeup.abort(status.error());
  }
}

Result<std::uint64_t> identify_gpu(int device) {
  const cudaDeviceProp properties = TRY(properties_of(device));
  const char* host = secure_getenv("NCCL_HOSTID");
  return mix(mix(0, std::string_view(properties.uuid.bytes, sizeof properties.uuid.bytes)),
             host == nullptr ? "" : host);
}

Result<std::string> describe() {
  const int count = TRY(count_devices());
  std::string line = dotted(CUDART_VERSION);
  for (int device = 0; device < count; ++device) {
    const cudaDeviceProp properties = TRY(properties_of(device));
    line += fmt::format("; {}: {}, sm_{}{}, {} MiB", device, properties.name, properties.major,
                        properties.minor, properties.totalGlobalMem >> 20U);
  }
  return line;
}

}  // namespace headrace::cuda
