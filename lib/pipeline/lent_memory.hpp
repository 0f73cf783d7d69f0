#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "tensor/buffer.hpp"

namespace headrace {

// The buffers behind the views that the present item has lent. A host's threads may borrow at once.
class LentMemory {
 public:
  void add(const Buffer& buffer) {
    const std::scoped_lock lock(mutex_);
    buffers_.push_back(buffer);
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
