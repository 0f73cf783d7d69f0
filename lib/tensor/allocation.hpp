#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "tensor/buffer.hpp"

namespace headrace {

// One block of memory as the system gave it, however often pools lend it or its parts. It lets a
// transport register the block once, and hear of its end in time to undo that.
class Allocation {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;

    // Runs on whichever thread frees the block, which may hold a pool's lock.
    virtual void before_free(const Allocation& allocation) noexcept = 0;
  };

  // The same memory with an allocation: its own, unless it is already part of one.
  [[nodiscard]] static Buffer track(Buffer memory);

  explicit Allocation(Buffer memory) : memory_(std::move(memory)) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  [[nodiscard]] std::span<std::byte> bytes() const { return memory_.as<std::byte>(); }

  // Safe from any thread.
  void add_observer(std::weak_ptr<Observer> observer);

 private:
  Buffer memory_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Observer>> observers_;
};

}  // namespace headrace
