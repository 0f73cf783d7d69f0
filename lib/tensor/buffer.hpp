#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "base/result.hpp"

namespace headrace {

class Allocation;

// A range of bytes that keeps its memory alive. Copies and slices share the memory, so a tensor can
// be on a tape and on the wire at once, and goes back to its pool when the last of them lets go.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<std::byte> data, std::size_t size, Allocation* allocation = nullptr)
      : data_(std::move(data)), size_(size), allocation_(allocation) {}

  // Memory that someone else keeps alive.
  static Buffer borrow(void* data, std::size_t size) {
    return {std::shared_ptr<std::byte>(std::shared_ptr<void>(), static_cast<std::byte*>(data)),
            size};
  }

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  // What the bytes are part of, which `data` keeps alive. Null if that is unknown, as for a host's.
  [[nodiscard]] Allocation* allocation() const { return allocation_; }

  [[nodiscard]] Buffer slice(std::size_t offset, std::size_t size) const {
    return {std::shared_ptr<std::byte>(data_, data() + offset), size, allocation_};
  }

  template <typename T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

 private:
  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
  Allocation* allocation_ = nullptr;
};

// A source of buffers. Safe to call from any thread.
class Allocator {
 public:
  virtual ~Allocator() = default;

  virtual Result<Buffer> allocate(std::size_t size) = 0;
  [[nodiscard]] virtual std::size_t alignment() const { return 64; }
};

}  // namespace headrace
