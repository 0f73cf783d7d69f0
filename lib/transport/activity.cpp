#include "transport/activity.hpp"

namespace headrace {

void Activity::note() {
  ++count_;
  if (sleepers_ > 0) {
    // A sleeper that saw the old count holds the mutex until it is asleep.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }
}

void Activity::sleep(std::uint64_t seen, Deadline deadline) {
  // The kernel would park the thread for its timer slack even so, which slows a host that polls.
  if (deadline.passed()) {
    return;
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait_until(lock, deadline.time(), [&] { return count_ != seen; });
  --sleepers_;
}

}  // namespace headrace
