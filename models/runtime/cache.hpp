#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "models/kernels/backend.hpp"

namespace headrace::models {

// The keys and values of one sequence that is being generated, for this rank's layers.
class SequenceCache {
 public:
  explicit SequenceCache(std::int64_t capacity) : capacity_(capacity) {}

  // The tokens that have passed through every layer.
  [[nodiscard]] std::int64_t length() const { return length_; }
  void advance(std::int64_t tokens) { length_ += tokens; }

  // One attention's rows, for those tokens and for `new_tokens` more.
  Result<Rows> rows(Backend& backend, std::size_t layer, std::uint64_t salt, std::int64_t columns,
                    std::int64_t new_tokens) {
    const std::int64_t stride = backend.stride(columns, backend.dtype());
    Buffer& memory = memory_[{layer, salt}];
    if (memory.data() == nullptr) {
      const auto elements = static_cast<std::size_t>(capacity_ * stride);
      memory = TRY(backend.allocate(elements * size_of(backend.dtype()))
                       .within("the cache of keys and values"));
    }
    return Rows{memory.data(), length_ + new_tokens, columns, stride, backend.dtype()};
  }

 private:
  std::int64_t capacity_;
  std::int64_t length_ = 0;
  std::map<std::pair<std::size_t, std::uint64_t>, Buffer> memory_;
};

}  // namespace headrace::models
