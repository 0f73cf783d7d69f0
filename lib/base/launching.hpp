// What `headrace launch` and the jobs that it starts must see alike.
#pragma once

#include <csignal>

#include "base/deadline.hpp"

namespace headrace {

// Its process id. A rank that gets a signal from there may have got the same one already.
constexpr const char* launcher_variable = "HEADRACE_LAUNCHER";

// A word that is the same for all attempts of one launch, and the restarts so far.
constexpr const char* launch_variable = "HEADRACE_LAUNCH";
constexpr const char* restarts_variable = "HEADRACE_RESTARTS";

// Some senders, such as `timeout`, signal a process and then its group. That counts as one signal.
constexpr Seconds signal_echo_time{0.2};

[[nodiscard]] constexpr bool asks_to_save(int signal) {
  return signal == SIGINT || signal == SIGTERM;
}

}  // namespace headrace
