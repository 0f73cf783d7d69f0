// One of two ranks that pass device memory back and forth, for tests/network/test_ucx.py.
// Usage: gpu-peer STEPS ROLE. It prints what the driver has counted, as JSON. The roles are:
//   steady     sends from a pool and receives into it
//   forgetful  frees the pool's blocks after each step
//   attaching  sends from memory of which nothing is known, as of a host's
//   victim     is killed halfway, while the other offers it device memory
#include <cuda.h>
#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "cuda_driver.hpp"
#include "messages.hpp"
#include "tensor/buffer_pool.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

// The first goes eagerly, and the others by rendezvous.
constexpr std::array sizes{std::size_t{1000}, large, 6 * large};

void* select_gpu(int device) {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device);
  cuCtxPushCurrent(context);
  return nullptr;
}

void restore_context(void* /*selected*/) { cuCtxPopCurrent(nullptr); }

class DriverMemory final : public Allocator {
 public:
  Result<Buffer> allocate(std::size_t size) override {
    CUdeviceptr address = 0;
    select_gpu(0);
    const CUresult result = cuMemAlloc(&address, size);
    restore_context(nullptr);
    if (result != CUDA_SUCCESS) {
      return fail(Code::memory, "the driver has no memory");
    }
    const auto release = [address](std::byte*) { cuMemFree(address); };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
    return Buffer(std::shared_ptr<std::byte>(reinterpret_cast<std::byte*>(address), release), size);
  }
};

Buffer contents_of(const Buffer& buffer) {
  return Buffer::borrow(behind_device_address(buffer.data()), buffer.size());
}

Result<Message> make_on_gpu(int seed, Allocator& pool) {
  constexpr std::size_t offset = 256;
  Message message = make_message(seed, {sizes.begin(), sizes.end()});
  message.on_device = true;
  for (Buffer& payload : message.payloads) {
    const Buffer copy = TRY(pool.allocate(offset + payload.size())).slice(offset, payload.size());
    std::ranges::copy(payload.as<std::byte>(), contents_of(copy).data());
    payload = copy;
  }
  return message;
}

Status check_contents(Message message, int seed) {
  const std::vector<Buffer> on_gpu = message.payloads;
  std::ranges::transform(on_gpu, message.payloads.begin(), contents_of);
  if (!same(message, make_message(seed, {sizes.begin(), sizes.end()}))) {
    return fail(Code::mismatch, "message {} arrived changed", seed);
  }
  return {};
}

// The transport's own thread must do the moving, as while a host computes.
Result<Message> finish_unattended(const std::shared_ptr<Transfer>& transfer) {
  const Deadline deadline = Deadline::after(patience);
  while (!transfer->done() && !deadline.passed()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (!transfer->done()) {
    return fail(Code::timeout, "the transport slept through a transfer");
  }
  return transfer->take();
}

Status run(int steps, std::string_view role) {
  // As in a job, the world is joined before any GPU is chosen.
  const std::unique_ptr<Transport> transport = TRY(join_launched_world(patient_settings));
  const GpuDirect gpu_direct =
      transport->enable_gpu_direct({.select = select_gpu, .restore = restore_context});
  if (gpu_direct == GpuDirect::none) {
    return fail(Code::unavailable, "UCX does not reach the GPU");
  }
  const auto pool = std::make_shared<BufferPool>(std::make_shared<DriverMemory>());
  DriverMemory unpooled;
  Allocator& source = role == "attaching" ? static_cast<Allocator&>(unpooled) : *pool;
  const int peer = 1 - transport->rank();

  for (int step = 0; step < steps; ++step) {
    Message outgoing = TRY(make_on_gpu(2 * step + transport->rank(), source));
    const std::shared_ptr<Transfer> departure = transport->send(peer, 0, std::move(outgoing));
    if (role == "victim" && step == steps / 2) {
      TRY(finish(*transport, departure));
      std::raise(SIGKILL);
    }
    const std::shared_ptr<Transfer> arrival =
        transport->receive(peer, 0, {.allocator = pool, .on_device = true});
    const auto end = [&](const std::shared_ptr<Transfer>& transfer) {
      return step % 2 == 0 ? finish(*transport, transfer) : finish_unattended(transfer);
    };
    TRY(end(departure));
    Message incoming = TRY(end(arrival));
    TRY(check_contents(std::move(incoming), 2 * step + peer));
    if (role == "forgetful") {
      pool->release_idle();
    }
  }

  const DriverCounts counts = driver_counts();
  fmt::print(
      R"({{"exports": {}, "on_gpu": {}, "via_cpu": {}, "pinnings": {}, "callbacks": {}, "leaves_machine": {}}})",
      counts.exports, counts.bytes_on_gpu, counts.bytes_via_cpu, counts.pinnings, counts.callbacks,
      gpu_direct == GpuDirect::transfers);
  return {};
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that fails the test, as it should.
int main(int argc, char** argv) {
  if (argc != 3) {
    return 2;
  }
  const Status status = run(std::stoi(argv[1]), argv[2]);
  if (!status.ok()) {
    fmt::print(stderr, "{}\n", status.error().message);
  }
  return status.ok() ? 0 : 1;
}
