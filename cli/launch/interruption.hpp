// SIGINT and SIGTERM, which reach ranks at different times or only one of them, as a request that
// all ranks hear at the end of the same run.
#pragma once

#include <csignal>

#include "base/deadline.hpp"
#include "cli/abi.hpp"

namespace headrace::cli {

// Some senders, such as `timeout`, signal a process and then its group. That counts as one signal.
constexpr Seconds signal_echo_time{0.2};

[[nodiscard]] constexpr bool asks_to_save(int signal) {
  return signal == SIGINT || signal == SIGTERM;
}

// From its making on, the first such signal asks `engine` to stop, with its number as the reason,
// and a second kills the process. Once the object is gone, the first does nothing.
class StopOnSignal {
 public:
  explicit StopOnSignal(headrace_engine& engine);
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;
  ~StopOnSignal();
};

}  // namespace headrace::cli
