#pragma once

#include "cli/launch/members.hpp"

namespace headrace::cli {

// The processes of ranks that are sent a signal. A wrapper may die of it at once, while its program
// is still saving.
class Stragglers {
 public:
  // Before the signal is sent.
  Stragglers(const Ranks& ranks, int signal)
      : ranks_(ranks), signal_(signal), at_signal_(living_members(ranks)) {}

  // Once only processes that missed the signal are left, sends them SIGTERM. Not sooner, since
  // one that is saving may need them.
  bool are_gone();

 private:
  [[nodiscard]] bool has_missed_signal(const Member& member,
                                       const std::vector<Member>& living) const;

  const Ranks& ranks_;
  int signal_;
  std::vector<Member> at_signal_;
};

}  // namespace headrace::cli
