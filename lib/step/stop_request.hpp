#pragma once

#include <algorithm>
#include <atomic>
#include <string>

#include "base/exact_sum.hpp"

namespace headrace {

// A rank's wish that the job stop. It rides on totals that all ranks exchange anyway, so they learn
// of it at the same point.
class StopRequest {
 public:
  static constexpr int largest_reason = 255;

  // Safe in a signal handler.
  void raise(int reason) {
    int known = reason_.load();
    while (known < reason && !reason_.compare_exchange_weak(known, reason)) {
    }
  }

  void withdraw() { reason_ = 0; }

  // Also takes its reason from a variable that a signal handler sets, and that lives for ever.
  void follow(const std::atomic<int>& reason) { followed_ = &reason; }

  void write_to(NamedSums& own) const {
    if (const int reason = std::max(reason_.load(), followed_->load()); reason != 0) {
      own[std::string(prefix) + std::to_string(reason)] += 1;
    }
  }

  // The largest of all ranks' reasons, or 0.
  [[nodiscard]] static int read_from(const NamedSums& all) {
    int largest = 0;
    for (auto sum = all.lower_bound(prefix); sum != all.end() && sum->first.starts_with(prefix);
         ++sum) {
      largest = std::max(largest, std::stoi(sum->first.substr(prefix.size())));
    }
    return largest;
  }

 private:
  static constexpr std::string_view prefix = "stop/";

  std::atomic<int> reason_ = 0;
  const std::atomic<int>* followed_ = &reason_;
  static_assert(decltype(reason_)::is_always_lock_free);
};

}  // namespace headrace
