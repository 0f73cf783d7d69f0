#include "tensor/allocation.hpp"

namespace headrace {

Buffer Allocation::track(Buffer memory) {
  if (memory.allocation() != nullptr) {
    return memory;
  }
  const auto allocation = std::make_shared<Allocation>(std::move(memory));
  const std::span<std::byte> bytes = allocation->bytes();
  return {std::shared_ptr<std::byte>(allocation, bytes.data()), bytes.size(), allocation.get()};
}

Allocation::~Allocation() {
  for (const std::weak_ptr<Observer>& each : observers_) {
    if (const std::shared_ptr<Observer> observer = each.lock()) {
      observer->before_free(*this);
    }
  }
}

void Allocation::add_observer(std::weak_ptr<Observer> observer) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(observers_, [](const std::weak_ptr<Observer>& each) { return each.expired(); });
  observers_.push_back(std::move(observer));
}

}  // namespace headrace
