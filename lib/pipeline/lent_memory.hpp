#pragma once

#include <algorithm>
#include <bit>
#include <mutex>
#include <vector>

#include "tensor/tensor.hpp"

namespace headrace {

// The tensors behind the views that the present item has lent. They stay in place until the item
// ends, since the views point to their shapes. A host's threads may borrow at once.
class LentMemory {
 public:
  // Notes the tensor that `find` gives. That may change the item, so nothing can fail after it.
  template <typename Find>
  Result<const Tensor*> lend(const Find& find) {
    const std::scoped_lock lock(mutex_);
    tensors_.reserve(std::bit_ceil(tensors_.size() + 1));
    const Tensor* tensor = TRY(find());
    tensors_.push_back(tensor);
    return tensor;
  }

  Result<Buffer> find(const void* data) {
    const std::scoped_lock lock(mutex_);
    const auto is_at_data = [&](const Tensor* tensor) { return tensor->buffer.data() == data; };
    const auto found = std::find_if(tensors_.rbegin(), tensors_.rend(), is_at_data);
    if (found == tensors_.rend()) {
      return fail(Code::argument, "the view is not one that this item has lent");
    }
    return (*found)->buffer;
  }

  // Keeps its capacity, so that a steady item allocates nothing.
  void clear() { tensors_.clear(); }

 private:
  std::mutex mutex_;
  std::vector<const Tensor*> tensors_;
};

}  // namespace headrace
