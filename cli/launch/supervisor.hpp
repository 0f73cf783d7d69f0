#pragma once

#include <functional>

#include "cli/launch/freeze_detector.hpp"
#include "cli/launch/launcher.hpp"
#include "cli/launch/signals.hpp"

namespace headrace::cli {

// Why a job ends early.
struct Stop {
  enum class Cause : std::uint8_t {
    signal,  // To the launcher.
    rank,    // One has failed.
    freeze,  // Of every rank.
  };

  Cause cause;
  Ending ending;
  std::size_t rank = 0;

  std::string sequel;      // What went wrong as the ranks were ending, if anything.
  bool cut_short = false;  // Whether a rank was killed that might have been saving.

  // Whether a new attempt may do better. Bad input would recur, and whoever sent a signal meant it.
  bool is_mishap = false;

  // Whether someone asked for it, by a signal to the launcher or to a rank.
  [[nodiscard]] bool is_meant() const;
};

// For example "rank 1 exited with status 7".
[[nodiscard]] std::string describe_failure(std::size_t rank, Ending ending);

// Watches the ranks of one attempt until they are done, or all that is left of them may be killed.
class Supervisor {
 public:
  Supervisor(const Ranks& ranks, const Signals& signals, const Recovery& recovery);

  // Empty if every rank succeeds.
  std::optional<Stop> run();

 private:
  // What ended a wait, besides its condition.
  struct Event {
    enum class Kind : std::uint8_t { signal, freeze, timeout };

    Kind kind;
    int signal = 0;

    // As the occasion for killing ranks.
    [[nodiscard]] std::string describe() const;
  };

  using Condition = std::function<bool()>;

  std::optional<Stop> supervise_program();
  bool wind_down(Stop& stop);
  std::optional<Stop> supervise_training();
  void await_saving(Stop& stop);

  std::optional<Stop> watch(const Condition& is_done);
  std::optional<Event> wait_for(const Condition& condition, std::optional<Deadline> deadline = {});
  void ask_to_end(int signal);

  const Ranks& ranks_;
  const Signals& signals_;
  const Recovery& recovery_;
  FreezeDetector freeze_detector_;
  Deadline end_of_echoes_ = Deadline::after(Seconds::zero());
  Seconds longest_sleep_ = Seconds::max();
};

}  // namespace headrace::cli
