#include "cli/launch/stragglers.hpp"

#include <algorithm>

namespace headrace::cli {

bool Stragglers::are_gone() {
  if (!std::ranges::all_of(ranks_, &ProcessGroup::has_ended)) {
    return false;
  }
  const std::vector<Member> left = living_members(ranks_);
  if (std::ranges::all_of(left, [this](const Member& each) { return has_missed_signal(each); })) {
    at_signal_.clear();  // Now all have been told.
    send_to_all(ranks_, SIGTERM);
  }
  return left.empty();
}

// A shell has its background jobs ignore Ctrl-C, and a program loses what came before its exec.
bool Stragglers::has_missed_signal(const Member& member) const {
  const auto then = std::ranges::find(at_signal_, member.id, &Member::id);
  return then != at_signal_.end() && (then->ignores(signal_) || (then->is_fork && !member.is_fork));
}

}  // namespace headrace::cli
