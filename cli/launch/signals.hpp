#pragma once

#include <csignal>
#include <optional>

#include "base/deadline.hpp"

namespace headrace::cli {

// Holds back the signals that concern a launcher, so that it can take them one at a time.
class Signals {
 public:
  Signals();
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

  [[nodiscard]] const sigset_t& original_mask() const { return original_; }

  // Empty if none came in time.
  [[nodiscard]] std::optional<int> next(Deadline deadline) const;

 private:
  sigset_t held_{};
  sigset_t original_{};
};

}  // namespace headrace::cli
