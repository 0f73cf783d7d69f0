#include "cli/launch/stragglers.hpp"

#include <algorithm>

namespace headrace::cli {

bool Stragglers::are_gone() {
  if (!std::ranges::all_of(ranks_, &ProcessGroup::has_ended)) {
    return false;
  }
  const std::vector<Member> left = living_members(ranks_);
  const auto has_missed = [&](const Member& each) { return has_missed_signal(each, left); };
  if (std::ranges::all_of(left, has_missed)) {
    at_signal_.clear();  // Now all have been told.
    send_to_all(ranks_, SIGTERM);
  }
  return left.empty();
}

// A shell has its background jobs ignore Ctrl-C, and a program loses what came before its exec.
// A process that was started since knows only what its parent knows.
bool Stragglers::has_missed_signal(const Member& member, const std::vector<Member>& living) const {
  const auto then = std::ranges::find(at_signal_, member.id, &Member::id);
  if (then != at_signal_.end()) {
    return then->ignores(signal_) || (then->is_fork && !member.is_fork);
  }
  const auto parent = std::ranges::find(living, member.parent, &Member::id);
  return parent != living.end() && has_missed_signal(*parent, living);
}

}  // namespace headrace::cli
