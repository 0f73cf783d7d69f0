#include "cli/train/progress.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <utility>

#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

// A reader that has gone away is no reason to stop training.
void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

// 1:05 or 2:01:05.
std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) {
    return fmt::format("{}:{:02}", whole / 60, whole % 60);
  }
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(Totals start, std::int64_t steps, bool engine_logs)
    : start_(start),
      steps_(steps),
      engine_logs_(engine_logs),
      on_terminal_(is_capable_terminal()),
      done_(start) {}

void Progress::show(const headrace_result& step, Totals reached, double seconds) {
  seconds_ = seconds;
  done_ = reached;
  if (const std::string_view log = headrace_result_log(&step); !log.empty()) {
    say(log.substr(0, log.size() - 1));
  }
  const double loss = headrace_result_loss(&step);
  if (is_line_due()) {
    say(draw(loss, 0));
  }
  if (on_terminal_ && (next_drawing_.passed() || done_.steps == steps_)) {
    // A line that wrapped could not be drawn over.
    const int columns = terminal_columns() - 1;
    bar_ = draw(loss, columns);
    print(fmt::format("{}{}", clear_line, bar_));
    next_drawing_ = Deadline::after(Seconds(0.1));
  }
}

void Progress::say(std::string_view line) {
  print(fmt::format("{}{}\n{}", bar_.empty() ? "" : clear_line, line, bar_));
}

void Progress::finish() {
  if (!std::exchange(bar_, "").empty()) {
    print("\n");
  }
  if (done_.steps == start_.steps) {
    return;
  }
  say(fmt::format("trained on {}{} rows in {}, at {:.0f} tokens/s", done_.samples - start_.samples,
                  start_.steps > 0 ? " more" : "", clock_time(seconds_), tokens_a_second()));
  if (skipped() > 0) {
    say(fmt::format("{} of {} steps were skipped, and changed no weight", skipped(),
                    done_.steps - start_.steps));
  }
}

bool Progress::is_line_due() const {
  constexpr std::int64_t usual_interval = 10;
  return !on_terminal_ && !engine_logs_ &&
         (done_.steps == start_.steps + 1 || done_.steps == steps_ ||
          done_.steps % usual_interval == 0);
}

double Progress::tokens_a_second() const {
  return static_cast<double>(done_.tokens - start_.tokens) / seconds_;
}

// With 0 columns, the figures alone, however long.
std::string Progress::draw(double loss, int columns) const {
  const double share = static_cast<double>(done_.steps) / static_cast<double>(steps_);
  const double step_seconds = seconds_ / static_cast<double>(done_.steps - start_.steps);
  const std::string count =
      fmt::format("step {:{}}/{} ", done_.steps, fmt::formatted_size("{}", steps_), steps_);
  const std::string figures =
      fmt::format(" loss {:.4f}  {:6.0f} tokens/s  {:>5} left{}", loss, tokens_a_second(),
                  clock_time(step_seconds * static_cast<double>(steps_ - done_.steps)),
                  skipped() > 0 ? fmt::format("  {} skipped", skipped()) : "");

  constexpr int widest = 40;
  const int width =
      std::clamp(columns - static_cast<int>(count.size() + figures.size()), 0, widest);
  if (width == 0) {
    return (count + figures).substr(0, columns > 0 ? columns : std::string::npos);
  }
  const int filled = static_cast<int>(share * width);
  return fmt::format("{}{:█<{}}{:░<{}}{}", count, "", filled, "", width - filled, figures);
}

}  // namespace headrace::cli
