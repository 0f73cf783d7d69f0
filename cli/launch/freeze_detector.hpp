#pragma once

#include "cli/launch/members.hpp"

namespace headrace::cli {

// Notices that every rank is stopped, so that none is left to miss another's heartbeat.
//
// It counts its looks, not the clock's time. So a job whose launcher was suspended with it, by
// Ctrl-Z or a scheduler, does not pass for frozen when it goes on.
class FreezeDetector {
 public:
  explicit FreezeDetector(Seconds patience);

  [[nodiscard]] Deadline next_look() const { return next_look_; }

  // Whether they have been stopped for as long as the patience lasts. If so, it begins anew.
  bool look(const Ranks& ranks);

 private:
  Seconds interval_;
  Deadline next_look_;
  int frozen_looks_ = 0;
  Seconds processor_time_{};  // Of all the ranks, at the last look.
};

}  // namespace headrace::cli
