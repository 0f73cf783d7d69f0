#include "device/memory_requests.hpp"

#include <utility>

namespace headrace {

bool MemoryRequests::ask(MemoryRequest request) {
  // Freeing device memory waits for all that is queued on the GPU.
  constexpr Seconds patience(10);
  const auto give_up_at = Deadline::after(patience).time();
  std::unique_lock lock(mutex_);
  if (!host_listens_ || !changed_.wait_until(lock, give_up_at, [this] { return !open_; })) {
    return false;
  }
  open_ = request;
  const std::int64_t number = ++asked_;
  changed_.notify_all();
  const bool is_answered =
      changed_.wait_until(lock, give_up_at, [&] { return answered_ == number; });
  open_.reset();
  changed_.notify_all();
  return is_answered;
}

std::optional<MemoryRequest> MemoryRequests::await(Deadline deadline) {
  std::unique_lock lock(mutex_);
  host_listens_ = true;
  if (!changed_.wait_until(lock, deadline.time(), [this] { return open_ && answered_ < asked_; })) {
    return std::nullopt;
  }
  given_ = asked_;
  return open_;
}

Status MemoryRequests::answer() {
  const std::scoped_lock lock(mutex_);
  if (!given_) {
    return fail(Code::order, "there is no request for memory to answer");
  }
  answered_ = *std::exchange(given_, std::nullopt);
  changed_.notify_all();
  return {};
}

std::int64_t MemoryRequests::answered() const {
  const std::scoped_lock lock(mutex_);
  return answered_;
}

MemoryRequests& memory_requests() {
  // Never destroyed, since the host's thread may still be waiting when the process exits.
  static auto* const requests = new MemoryRequests;
  return *requests;
}

}  // namespace headrace
