#pragma once

#include <functional>
#include <optional>

#include "base/task.hpp"
#include "config/settings.hpp"
#include "transport/transport.hpp"

namespace headrace {

// Polls a future on the caller's thread, and sleeps on the transport while it cannot go on. This is
// the only place where an engine waits, so no wait can lack a deadline or miss a peer's failure.
class Driver {
 public:
  // `check_stall` is asked before each sleep, and fails if it sees that the wait cannot end.
  Driver(Transport& transport, const WorldSettings& settings,
         std::function<Status()> check_stall = {})
      : transport_(transport), settings_(settings), check_stall_(std::move(check_stall)) {}

  // Goes on until the future is done, which gives true, or `pause` holds or `timeout` has passed.
  // Any error has failed the whole world, and is the first cause of that.
  template <std::predicate Pause>
  Result<bool> drive(Future& future, std::optional<Seconds> timeout, const Pause& pause) {
    std::optional<Deadline> return_by;
    while (true) {
      const std::uint64_t activity = transport_.activity();
      const Progress progress = TRY(poll(future));
      if (progress == Progress::done || pause()) {
        return progress == Progress::done;
      }
      if (progress == Progress::some) {
        continue;
      }
      if (timeout && !return_by) {
        return_by = Deadline::after(*timeout, transport_.now());
      } else if (return_by && return_by->passed(transport_.now())) {
        return false;
      }
      TRY(sleep(future, activity, return_by));
    }
  }

  template <typename T>
  Result<T> complete(Task<T> task) {
    TRY(drive(task, std::nullopt, [] { return false; }));
    return task.take();
  }

  // Fails the world, and gives the first cause, which may be an earlier one.
  Error abort(const Error& cause);

 private:
  // A time in which the future has made no progress.
  struct Stall {
    Deadline::Clock::time_point began;
    Seconds next_warning;  // Zero for never.
  };

  Result<Progress> poll(Future& future);
  Status sleep(const Future& future, std::uint64_t activity, std::optional<Deadline> return_by);

  Transport& transport_;
  WorldSettings settings_;
  std::function<Status()> check_stall_;
  std::optional<Stall> stall_;
};

}  // namespace headrace
