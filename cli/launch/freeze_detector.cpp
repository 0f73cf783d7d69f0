#include "cli/launch/freeze_detector.hpp"

#include <set>

namespace headrace::cli {
namespace {

constexpr int looks_in_the_patience = 10;

// Of one core. Helpers that idle beside a stopped program use less.
constexpr double least_working_share = 0.05;

}  // namespace

FreezeDetector::FreezeDetector(Seconds patience)
    : interval_(patience / looks_in_the_patience), next_look_(Deadline::after(interval_)) {}

bool FreezeDetector::look(const Ranks& ranks) {
  std::set<std::size_t> living;
  std::set<std::size_t> stopped;
  Seconds processor_time{};
  for (const Member& member : living_members(ranks)) {
    living.insert(member.rank);
    if (member.is_stopped) {
      stopped.insert(member.rank);
    }
    processor_time += member.processor_time;
  }
  // What is stopped may be only a wrapper or a helper, while the program goes on.
  const Seconds work = processor_time - std::exchange(processor_time_, processor_time);
  const bool is_frozen =
      !living.empty() && stopped == living && work < least_working_share * interval_;

  next_look_ = Deadline::after(interval_);
  frozen_looks_ = is_frozen ? frozen_looks_ + 1 : 0;
  if (frozen_looks_ <= looks_in_the_patience) {
    return false;
  }
  frozen_looks_ = 0;
  return true;
}

}  // namespace headrace::cli
