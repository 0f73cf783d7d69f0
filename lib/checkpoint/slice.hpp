#pragma once

#include <cstdint>
#include <string>

#include "device/stored_tensor.hpp"

namespace headrace {

// The part of a model-wide tensor that a rank has. Checkpoints know nothing of stages
// and replicas but this, which is why they fit any layout.
struct Slice {
  std::string key;
  Layout whole;
  std::int64_t offset = 0;
  StoredTensor values;

  [[nodiscard]] std::int64_t end() const { return offset + values.layout().elements(); }

  // Elements `from` to `to` of the whole, which must lie within the slice.
  [[nodiscard]] Slice part(std::int64_t from, std::int64_t to) const {
    return {key, whole, from, values.slice(from - offset, to - from)};
  }
};

}  // namespace headrace
