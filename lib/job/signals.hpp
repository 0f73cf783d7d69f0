#pragma once

#include <atomic>

namespace headrace::job {

// While any of these lives, the first SIGINT or SIGTERM is only noted, and a second kills the
// process. The last to go puts back the handlers from before.
class SignalCatcher {
 public:
  SignalCatcher();
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;
  ~SignalCatcher();

  // The number of the first, or 0.
  [[nodiscard]] static const std::atomic<int>& caught();
};

}  // namespace headrace::job
