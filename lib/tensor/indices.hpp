// Integers that choose rows or classes. GPU kernels include this too, so it stays light.
#pragma once

#include <cstdint>

#include "tensor/dtype.hpp"

namespace headrace {

// Whether every value of this dtype is an integer that fits i64.
constexpr bool is_index(DType dtype) {
  return dtype == DType::i8 || dtype == DType::i16 || dtype == DType::i32 || dtype == DType::i64 ||
         dtype == DType::u8 || dtype == DType::u16 || dtype == DType::u32;
}

struct Indices {
  const void* data = nullptr;
  DType dtype = DType::i64;

  [[nodiscard]] constexpr std::int64_t operator[](std::int64_t place) const {
    switch (dtype) {
      case DType::i8: return static_cast<const std::int8_t*>(data)[place];
      case DType::i16: return static_cast<const std::int16_t*>(data)[place];
      case DType::i32: return static_cast<const std::int32_t*>(data)[place];
      case DType::u8: return static_cast<const std::uint8_t*>(data)[place];
      case DType::u16: return static_cast<const std::uint16_t*>(data)[place];
      case DType::u32: return static_cast<const std::uint32_t*>(data)[place];
      default: return static_cast<const std::int64_t*>(data)[place];
    }
  }
};

struct IndexRange {
  std::int64_t size = 0;
  std::int64_t ignored = 0;  // It is allowed too.

  [[nodiscard]] constexpr bool allows(std::int64_t index) const {
    return (index >= 0 && index < size) || index == ignored;
  }
};

}  // namespace headrace
