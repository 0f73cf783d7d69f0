#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "tensor/buffer.hpp"

namespace headrace {

// Tells the host when memory that it attached is free again. The last reference may go on a
// transport's thread, where no host code may run, so tickets wait here until the host asks.
class Tickets {
 public:
  // The same memory, as a buffer that releases `ticket` once it and all its copies are gone.
  [[nodiscard]] Buffer track(const Buffer& memory, std::uint64_t ticket) const {
    // The list's node is made now, because a deleter must not fail.
    auto release = [shared = shared_, node = std::list{ticket}](std::byte*) mutable {
      const std::scoped_lock lock(shared->mutex);
      shared->released.splice(shared->released.end(), node);
    };
    return {std::shared_ptr<std::byte>(memory.data(), std::move(release)), memory.size()};
  }

  std::optional<std::uint64_t> take_released() {
    const std::scoped_lock lock(shared_->mutex);
    if (shared_->released.empty()) {
      return std::nullopt;
    }
    const std::uint64_t ticket = shared_->released.front();
    shared_->released.pop_front();
    return ticket;
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::list<std::uint64_t> released;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace headrace
