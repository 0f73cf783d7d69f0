#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "report/activity.hpp"
#include "report/events.hpp"
#include "report/history.hpp"

namespace headrace::report {

// Times are milliseconds a step, without evaluation.
struct RankTimes {
  std::int64_t rank = 0;
  std::int64_t stage = 0;
  std::int64_t machine = 0;
  std::string host;
  Times times;
  double core_wait = 0;  // The part of those times for which it was ready, but had no core.
  double speed = 0;      // As a share of the fastest rank's, or 0 if that cannot be told.
  bool receives_input = false;
  bool receives_gradients = false;
};

struct StageTimes {
  std::int64_t timed_replicas = 0;
  Times times;  // Their mean.
};

// What a job's timers say of its last steps, which all had one layout.
struct Breakdown {
  [[nodiscard]] double step_time() const;

  std::vector<RankTimes> ranks;  // Empty without timers.
  std::map<std::int64_t, StageTimes> stages;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::int64_t steps = 0;      // That were timed.
  bool has_all_ranks = false;  // Or else those that wall_clock_breakdown chose.
  // Whether speeds allow for the layers' costs. If not, heavier layers look like a slower rank.
  bool has_costs = false;

  // Of the whole job, as SpeedHistory gives it.
  std::map<std::int64_t, std::vector<double>> speed_history;
};

// Takes the last layout that has more than a first line for each rank, and leaves that out as the
// warm-up.
Result<Breakdown> read_breakdown(const std::filesystem::path& folder, const History& history,
                                 const Events& events);

}  // namespace headrace::report
