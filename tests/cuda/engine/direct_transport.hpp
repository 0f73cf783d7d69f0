#pragma once

#include <future>

#include "cuda/engine/gpu.hpp"
#include "support/worlds.hpp"

namespace headrace::gpu_testing {

// Stands in for a UCX that was built with CUDA, which moves a GPU's memory in no order with any of
// the engine's streams. It is an in-process transport whose receivers make that copy.
class DirectTransport final : public Transport {
 public:
  explicit DirectTransport(std::unique_ptr<Transport> inner) : inner_(std::move(inner)) {}

  ~DirectTransport() override {
    for (std::future<void>& arrival : arrivals_) {
      arrival.wait();
    }
  }

  [[nodiscard]] int rank() const override { return inner_->rank(); }
  [[nodiscard]] int size() const override { return inner_->size(); }
  [[nodiscard]] std::uint64_t activity() const override { return inner_->activity(); }
  void wait(std::uint64_t seen, Deadline deadline) override { inner_->wait(seen, deadline); }
  void wake() override { inner_->wake(); }
  void abort(const Error& cause) override { inner_->abort(cause); }
  [[nodiscard]] std::optional<Error> failure() const override { return inner_->failure(); }

  GpuDirect enable_gpu_direct(const DeviceAccess& access) override {
    device_ = access.device;
    return GpuDirect::transfers;
  }

  std::shared_ptr<Transfer> send(int peer, Channel channel, Message message) override {
    if (message.on_device && peer != rank()) {
      message.payloads = copy_all(message.payloads, [](std::size_t size) {
        const auto bytes = std::make_shared<std::vector<std::byte>>(size);
        return Buffer(std::shared_ptr<std::byte>(bytes, bytes->data()), size);
      });
    }
    return inner_->send(peer, channel, std::move(message));
  }

  std::shared_ptr<Transfer> receive(int peer, Channel channel, Destination destination) override {
    std::shared_ptr<Transfer> arrival = inner_->receive(peer, channel, destination);
    if (!destination.on_device) {
      return arrival;
    }
    auto transfer = std::make_shared<Transfer>();
    arrivals_.push_back(std::async(std::launch::async, [=, this] {
      for (std::uint64_t seen = activity(); !arrival->done(); seen = activity()) {
        wait(seen, Deadline::after(Seconds(1)));
      }
      Result<Message> message = arrival->take();
      if (message.ok()) {
        message.value().payloads = copy_all(message.value().payloads, [&](std::size_t size) {
          Buffer landing = testing::unwrap(destination.allocator->allocate(size));
          if (landing.allocation() == nullptr) {
            abort(fail(Code::internal, "UCX would register this memory for every message"));
          }
          return landing;
        });
      }
      transfer->complete(std::move(message));
      wake();
    }));
    return transfer;
  }

 private:
  template <typename Allocate>
  std::vector<Buffer> copy_all(const std::vector<Buffer>& payloads,
                               const Allocate& allocate) const {
    expect_cuda(cudaSetDevice(device_));
    const OwnStream stream;
    std::vector<Buffer> copies;
    for (const Buffer& payload : payloads) {
      copies.push_back(allocate(payload.size()));
      stream.copy_now(copies.back().data(), payload.data(), payload.size());
    }
    return copies;
  }

  std::unique_ptr<Transport> inner_;
  int device_ = 0;
  std::vector<std::future<void>> arrivals_;
};

}  // namespace headrace::gpu_testing
