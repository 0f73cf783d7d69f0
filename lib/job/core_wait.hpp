#pragma once

#include <unistd.h>

#include <cstdint>
#include <fstream>

namespace headrace::job {

// How long a thread has been ready to run while others had its cores.
class CoreWait {
 public:
  // Of the calling thread, since it began.
  [[nodiscard]] static CoreWait read() {
    CoreWait reading;
    std::int64_t running = 0;
    if (std::ifstream("/proc/thread-self/schedstat") >> running >> reading.nanoseconds_) {
      reading.thread_ = gettid();
    }
    return reading;
  }

  // 0 if the kernel does not tell, or the host has gone on to another thread, as Go's and Julia's
  // may.
  [[nodiscard]] std::int64_t nanoseconds_since(const CoreWait& earlier) const {
    return thread_ == earlier.thread_ ? nanoseconds_ - earlier.nanoseconds_ : 0;
  }

 private:
  pid_t thread_ = 0;
  std::int64_t nanoseconds_ = 0;
};

}  // namespace headrace::job
