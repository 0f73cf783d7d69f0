#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "base/deadline.hpp"

namespace headrace {

// A count of events that threads can sleep on. Counting costs no system call while none does.
class Activity {
 public:
  [[nodiscard]] std::uint64_t count() const { return count_; }

  void note();
  void sleep(std::uint64_t seen, Deadline deadline);

 private:
  std::atomic<std::uint64_t> count_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace headrace
