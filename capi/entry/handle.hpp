// What every handle of the C ABI has: a tag that tells it apart, and a guard against overlapping
// use.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include "base/hash.hpp"
#include "base/result.hpp"

namespace headrace::capi {

// The first base of every handle, which must have a `type_name`. C hosts, and bindings that pass
// void pointers, can mix handles up; the tag makes that an error instead of a crash.
template <typename Self>
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  // Volatile, or the compiler would drop a store to an object that is about to die.
  ~Handle() { *static_cast<volatile std::uint64_t*>(&tag_) = 0; }

  static bool is(const void* pointer) {
    std::uint64_t tag = 0;
    if (pointer != nullptr) {
      std::memcpy(&tag, pointer, sizeof tag);
    }
    constexpr std::uint64_t expected = own_tag();
    return tag == expected;
  }

 private:
  static constexpr std::uint64_t own_tag() { return mix(0, Self::type_name); }

  std::uint64_t tag_ = own_tag();
};

// For accessors, which have no way to fail.
template <typename T>
bool is_valid(const T* handle) {
  return T::is(handle);
}

template <typename T>
Status check_handle(const T* handle) {
  if (handle == nullptr) {
    return fail(Code::argument, "the {} is null", T::type_name);
  }
  if (!is_valid(handle)) {
    return fail(Code::argument, "the pointer given as a {} is not one", T::type_name);
  }
  return {};
}

template <typename T>
void free_handle(T* handle) {
  if (is_valid(handle)) {
    delete handle;
  }
}

// Turns overlapping use of a handle from two threads into an error. Bodies return a Result.
class Exclusive {
 public:
  // Runs a body that changes the handle, unless another thread is inside.
  template <typename Body>
  auto run(const Body& body) const -> decltype(body()) {
    int idle = 0;
    if (!inside_.compare_exchange_strong(idle, writer, std::memory_order_acquire)) {
      return fail(Code::busy, "another thread is using this handle");
    }
    const WriterLeaves leave{inside_};
    return body();
  }

  // Runs a body that only reads, as any number of threads may at once.
  template <typename Body>
  auto read(const Body& body) const -> decltype(body()) {
    int readers = 0;
    while (!inside_.compare_exchange_weak(readers, readers + 1, std::memory_order_acquire)) {
      if (readers == writer) {
        return fail(Code::busy, "another thread is changing this handle");
      }
    }
    const ReaderLeaves leave{inside_};
    return body();
  }

 private:
  static constexpr int writer = -1;

  // Nobody else changes the count while a writer is inside, and a store is the cheaper way out.
  struct WriterLeaves {
    std::atomic<int>& inside;
    ~WriterLeaves() { inside.store(0, std::memory_order_release); }
  };

  struct ReaderLeaves {
    std::atomic<int>& inside;
    ~ReaderLeaves() { inside.fetch_sub(1, std::memory_order_release); }
  };

  mutable std::atomic<int> inside_ = 0;  // The number of readers, or `writer`.
};

}  // namespace headrace::capi
