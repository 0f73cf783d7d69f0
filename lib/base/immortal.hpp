#pragma once

#include <array>
#include <cstddef>
#include <new>

namespace headrace {

// The process's one T. It is never destroyed, since a host may free its handles as it exits; and it
// is not on the heap, so a library that is unloaded leaks nothing.
template <typename T>
T& immortal() {
  alignas(T) static std::array<std::byte, sizeof(T)> memory;
  static T* const object = new (memory.data()) T;
  return *object;
}

}  // namespace headrace
