#pragma once

#include <array>
#include <memory>
#include <string>

#include "device/cuda/watcher.hpp"
#include "tensor/buffer_pool.hpp"

namespace headrace::cuda {

// One engine's share of a GPU, which its device, its transport and its collectives have in common.
//
// All computing is in the order of one stream, so a pool can lend a block again as soon as it is
// dropped. Whoever touches memory from another stream first makes that stream wait for this one,
// and holds the memory until it is done.
class Context {
  // First, so that the GPU stays selected until every stream and event has gone.
  std::optional<DeviceScope> closing_;

 public:
  // The wake-up signal must outlive the context.
  static Result<std::shared_ptr<Context>> open(int device, WakeupSignal& wakeup);

  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // Lets copies from another GPU bypass the CPU's memory, where the two are joined.
  void reach_directly(int peer) const;

  // For work that has no one to return an error to.
  void fail_world_unless(const Status& status) const;

  const int device;
  WakeupSignal& wakeup;
  const Stream compute;
  const Stream outgoing;  // Copies have a stream for each direction, as a GPU has engines.
  const Stream incoming;
  const Stream reduction;
  const std::shared_ptr<BufferPool> pinned;
  Watcher watcher;

 private:
  static constexpr std::size_t stream_count = 4;

  Context(int index, WakeupSignal& own_pulse, std::array<Stream, stream_count> streams);
};

// A number that is the same for two ranks if NCCL would take them to be on one GPU.
Result<std::uint64_t> identify_gpu(int device);

// The versions and the devices, on one line.
Result<std::string> describe();

}  // namespace headrace::cuda
