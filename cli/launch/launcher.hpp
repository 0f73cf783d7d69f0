#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace headrace::cli {

// What the launcher does for the ranks of `train`, which it cannot for just any program.
struct Recovery {
  // They save on SIGINT and SIGTERM, and get all the time that this takes.
  bool ranks_save = false;
  // How often to start them again, with --resume, after losing one.
  std::int64_t restarts = 0;
  // How long they get to save after a signal. Without it, until a second signal.
  std::optional<double> grace_seconds;
};

// Runs `ranks` copies of `command` as one world, until all succeed, one fails or we are told to
// end. Gives the status to exit with, having reported the first cause if that is not zero.
Result<int> launch(int ranks, std::vector<std::string> command, Recovery recovery = {});

}  // namespace headrace::cli
