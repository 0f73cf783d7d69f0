// The processes that make up the ranks. A wrapper script's program is one of them.
#pragma once

#include <cstdint>
#include <vector>

#include "base/deadline.hpp"
#include "cli/launch/process.hpp"

namespace headrace::cli {

struct Member {
  std::size_t rank = 0;
  pid_t id = 0;
  pid_t parent = 0;
  bool is_stopped = false;  // By a signal, and not by a debugger.
  bool is_fork = false;     // It still runs its parent's program.
  Seconds processor_time{};
  std::uint64_t ignored_signals = 0;

  [[nodiscard]] bool ignores(int signal) const {
    return (ignored_signals >> static_cast<unsigned>(signal - 1) & 1U) != 0;
  }
};

// Those that have not ended, as far as /proc shows them.
[[nodiscard]] std::vector<Member> living_members(const Ranks& ranks);

}  // namespace headrace::cli
