#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/deadline.hpp"
#include "cli/abi.hpp"

namespace headrace::cli {

// How far a job has come since its very first step.
struct Totals {
  std::int64_t steps = 0;
  std::int64_t skipped_steps = 0;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
};

// Tells the user how training goes, on standard output: a bar on a terminal, plain lines elsewhere.
class Progress {
 public:
  // `engine_logs` says that the engine's own lines tell of progress, so that plain ones need not. A
  // terminal gets the engine's lines above the bar.
  Progress(Totals start, std::int64_t steps, bool engine_logs);

  // `seconds` are those of all the steps since the start.
  void show(const headrace_result& step, Totals reached, double seconds);
  void say(std::string_view line);

  // Leaves the full bar behind, and sums up.
  void finish();

 private:
  [[nodiscard]] bool is_line_due() const;
  [[nodiscard]] std::int64_t skipped() const { return done_.skipped_steps - start_.skipped_steps; }
  [[nodiscard]] double tokens_a_second() const;
  [[nodiscard]] std::string draw(double loss, int columns) const;

  Totals start_;  // Speeds count from here, since the time before a resume is not known.
  std::int64_t steps_;
  bool engine_logs_;
  bool on_terminal_;
  Totals done_;
  double seconds_ = 0;
  std::string bar_;  // What the terminal's last line shows.
  Deadline next_drawing_ = Deadline::after(Seconds::zero());
};

}  // namespace headrace::cli
