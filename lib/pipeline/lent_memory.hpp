#pragma once

#include <algorithm>
#include <bit>
#include <mutex>
#include <vector>

#include "tensor/tensor.hpp"

namespace headrace {

// The buffers behind the views that the present item has lent. A host's threads may borrow at once.
class LentMemory {
 public:
  // Notes the tensor that `find` gives. That may change the item, so nothing can fail after it.
  template <typename Find>
  Result<const Tensor*> lend(const Find& find) {
    const std::scoped_lock lock(mutex_);
    buffers_.reserve(std::bit_ceil(buffers_.size() + 1));
    const Tensor* tensor = TRY(find());
    buffers_.push_back(tensor->buffer);
    return tensor;
  }

  Result<Buffer> find(const void* data) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::find_if(buffers_.rbegin(), buffers_.rend(),
                                    [&](const Buffer& buffer) { return buffer.data() == data; });
    if (found == buffers_.rend()) {
      return fail(Code::argument, "the view is not one that this item has lent");
    }
    return *found;
  }

  // Keeps its capacity, so that a steady item allocates nothing.
  void clear() { buffers_.clear(); }

 private:
  std::mutex mutex_;
  std::vector<Buffer> buffers_;
};

}  // namespace headrace
