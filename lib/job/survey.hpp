#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/engine.hpp"
#include "job/core_wait.hpp"
#include "job/link_use.hpp"

namespace headrace::job {

// What every rank did in some steps in a row, all of which had one layout.
struct Survey {
  struct Rank {
    Position position;
    int machine = 0;
    std::string host;
    TimerTotals timers;
    // What its layers' measured costs come to: the time that a rank of speed 1 would compute for.
    std::optional<double> cost_seconds;
    Nanoseconds core_wait = 0;  // Within the timers, on whichever of them.
  };

  std::int64_t last_step = 0;
  std::int64_t steps = 0;
  std::vector<Rank> ranks;
  std::vector<LinkTraffic> links;
};

// Brings every rank's timers and traffic to rank 0. Ranks send them and go on, and rank 0 reads
// them a step later, so nobody waits. All ranks make the same calls, between runs.
class Surveyor {
 public:
  // Leaves out all that the engine has done so far.
  void begin(Engine& engine);

  // After each step. The first since a start or a move stands alone, as it also sets things up.
  void note_step(Engine& engine);

  // Whether a survey should end with the last step that was noted.
  [[nodiscard]] bool is_due(const Engine& engine) const;

  // Ends the survey there, if it has any steps. An earlier one must have been collected.
  void send(Engine& engine);

  // On rank 0, the survey that was sent, if one was.
  Result<std::optional<Survey>> collect(Engine& engine);

 private:
  // Totals since the engine was made, but for the cost.
  struct Reading {
    std::int64_t step = 0;
    std::int64_t micro_batches = 0;
    double cost = 0;
    TimerTotals timers;
    std::map<int, Messenger::Traffic> sent;
  };

  [[nodiscard]] static Reading read(Engine& engine);
  [[nodiscard]] Timing own_timing() const;

  std::int64_t began_at_ = 0;
  Reading first_;
  Reading latest_;
  CoreWait core_wait_;  // It takes a file to read, so only where a survey begins.

  // Of the survey that is on its way.
  std::optional<Survey> sent_;
  Timing own_;
  std::vector<Delivery> deliveries_;
};

}  // namespace headrace::job
