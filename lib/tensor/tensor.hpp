#pragma once

#include <cstdint>
#include <string>

#include "tensor/buffer.hpp"
#include "tensor/indices.hpp"
#include "tensor/layout.hpp"

namespace headrace {

// Contiguous elements. Copies share the memory.
struct Tensor {
  Layout layout;
  Buffer buffer;

  static Result<Tensor> allocate(Allocator& allocator, const Layout& layout) {
    Buffer memory = TRY(allocator.allocate(layout.bytes()));
    return Tensor{layout, std::move(memory)};
  }

  // A buffer seen as a vector.
  static Tensor vector(DType dtype, Buffer memory) {
    const auto length = static_cast<std::int64_t>(memory.size() / size_of(dtype));
    return {Layout::vector(dtype, length), std::move(memory)};
  }

  [[nodiscard]] Indices as_indices() const { return {buffer.data(), layout.dtype()}; }

  // Some of the elements, as a vector.
  [[nodiscard]] Tensor slice(std::int64_t offset, std::int64_t length) const {
    const std::size_t element = size_of(layout.dtype());
    return {Layout::vector(layout.dtype(), length),
            buffer.slice(offset * element, length * element)};
  }
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace headrace
