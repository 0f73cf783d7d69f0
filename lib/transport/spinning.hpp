#pragma once

#include <atomic>
#include <thread>
#include <utility>

#include "base/deadline.hpp"

namespace headrace {

// How long a waiting rank looks for news before it sleeps: a little more than waking would cost.
//
// That is all lost if it keeps the rank that it waits for off its core. Affinity, quotas and other
// programs can each bring that about, and it shows in spins that never find anything.
class Spinning {
 public:
  explicit Spinning(int ranks_on_machine)
      : longest_(std::cmp_greater(ranks_on_machine, std::thread::hardware_concurrency()) ? 0
                                                                                         : 100e-6) {
  }

  [[nodiscard]] Seconds longest() const { return longest_; }

  // After many sleeps in a row, only the odd wait spins, to see whether that pays again.
  [[nodiscard]] Seconds for_next_wait() const {
    constexpr unsigned patience = 16;
    const unsigned sleeps = sleeps_in_a_row_;
    return sleeps < patience || sleeps % patience == 0 ? longest_ : Seconds::zero();
  }

  // Once a wait at most. News that was there at the first look is neither of these.
  void note_found() { sleeps_in_a_row_ = 0; }
  void note_slept() { ++sleeps_in_a_row_; }

 private:
  Seconds longest_;
  std::atomic<unsigned> sleeps_in_a_row_ = 0;
};

}  // namespace headrace
