#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "base/wakeup_signal.hpp"
#include "device/stored_tensor.hpp"
#include "tensor/buffer_pool.hpp"

namespace headrace {

// Copies offloaded tensors to and from the device while that computes. A thread of its own does the
// copies in the order in which they were asked for, each after the device's work queued by then.
class Offloader {
 public:
  // Ends when all the copies are done that were asked for before it was made. Once one copy has
  // failed, every wait does.
  class Wait final : public Future {
   public:
    Wait(const Offloader& offloader, std::uint64_t copies)
        : offloader_(&offloader), copies_(copies) {}

    Result<Progress> poll() override;
    [[nodiscard]] std::string awaited() const override { return "offloaded tensors to be copied"; }
    void take() {}

   private:
    const Offloader* offloader_;
    std::uint64_t copies_;
  };

  // Both must outlive it.
  Offloader(Device& device, WakeupSignal& wakeup);
  Offloader(const Offloader&) = delete;
  Offloader& operator=(const Offloader&) = delete;
  ~Offloader();

  // These two hold the buffer until they are done. For a tensor that is on the device they are the
  // device's own copies, and nothing if the buffer is its memory.
  Status read(Buffer target, const StoredTensor& source);
  Status write(const StoredTensor& target, Buffer source);

  // The tensor itself if it is on the device, or else room for it from the pool. `fetch` reads it.
  static Result<Tensor> room_for(const StoredTensor& stored, Allocator& pool);
  Result<Tensor> fetch(const StoredTensor& stored, Allocator& pool);

  [[nodiscard]] Wait so_far() const { return {*this, asked_}; }

  // Memory of the host's, for what is offloaded only for a while.
  [[nodiscard]] BufferPool& host_pool() { return host_pool_; }

 private:
  struct Copy {
    StoredTensor stored;
    Buffer on_device;
    bool is_write = false;
    Device::SideCopy across;
  };

  Status ask(Copy copy);
  void serve();
  Status perform(const Copy& copy);
  Status perform_through_host(const Copy& copy);

  Device& device_;
  WakeupSignal& wakeup_;
  BufferPool host_pool_;
  std::uint64_t asked_ = 0;

  mutable std::mutex mutex_;  // For the next four.
  std::deque<Copy> queue_;
  bool is_serving_ = false;
  std::uint64_t done_ = 0;
  std::optional<Error> failure_;

  std::jthread thread_;  // It ends whenever the queue is empty.
};

}  // namespace headrace
