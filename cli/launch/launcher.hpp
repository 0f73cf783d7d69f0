#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace headrace::cli {

// What the launcher does about signals and failures. Some of it only the ranks of `train` allow.
struct Recovery {
  // They save on SIGINT and SIGTERM, and get all the time that this takes.
  bool ranks_save = false;
  // How often to start them again after losing one. Those of `train` then get --resume.
  std::int64_t restarts = 0;
  // How long they get to save after a signal. Without it, until a second signal.
  std::optional<double> grace_seconds;
  // How long all may be stopped at once. This is the default of headrace.peer_timeout_seconds.
  double patience_seconds = 60;
};

// Runs `ranks` copies of `command` as one world, until all succeed, one fails or we are told to
// end. Gives the status to exit with, having reported the first cause if that is not zero.
Result<int> launch(int ranks, std::vector<std::string> command, Recovery recovery = {});

}  // namespace headrace::cli
