#include "report/breakdown.hpp"

#include <algorithm>

#include "base/out_folder.hpp"
#include "report/json_input.hpp"
#include "report/speeds.hpp"

namespace headrace::report {
namespace {

// One rank's lines, or one of them.
struct Tally {
  RankTimes sums;
  double cost = 0;  // NaN if it is not known.
  std::int64_t steps = 0;
  std::int64_t first_step = 1;
  std::int64_t last_step = 0;
  bool is_warm_up = true;

  [[nodiscard]] Effort effort() const {
    return {.cost = std::isnan(cost) ? static_cast<double>(steps) : cost,
            .time = sums.times.computing()};
  }

  void add(Tally line) {
    if (is_warm_up) {
      line.is_warm_up = steps == 0;
      *this = std::move(line);
      return;
    }
    sums.times.add(line.sums.times);
    sums.core_wait += line.sums.core_wait;
    sums.receives_input |= line.sums.receives_input;
    sums.receives_gradients |= line.sums.receives_gradients;
    cost += line.cost;
    steps += line.steps;
    last_step = line.last_step;
  }
};

using Tallies = std::map<std::int64_t, Tally>;  // By rank.

Status add_timers(const Fields& timers, RankTimes& sums) {
  for (const std::string& name : timers.names()) {
    const double milliseconds = std::max(TRY(timers.time(name.c_str())), 0.0);
    if (activity_of(name) != Activity::evaluation) {
      sums.times[activity_of(name)] += milliseconds;
    }
    if (milliseconds > 0) {
      sums.receives_input |= name == "pipe_recv_input" || name == "idle_input";
      sums.receives_gradients |= name == "pipe_recv_grad" || name == "idle_grad";
    }
  }
  return {};
}

// A line of wall_clock_breakdown's does not say how many steps it has, and gets none here.
Result<Tally> read_tally(const Fields& line) {
  constexpr std::size_t longest_host = 64;
  Tally tally{.cost = NAN, .last_step = TRY(line.count("step"))};
  tally.sums.rank = TRY(line.count("rank"));
  tally.sums.stage = TRY(line.count("stage"));
  const Fields timers = TRY(line.object("ms"));
  TRY(add_timers(timers, tally.sums));
  if (tally.last_step == 0) {
    return fail(Code::file, "steps count from 1");
  }
  if (line.has("core_wait_ms")) {
    tally.sums.core_wait = TRY(line.time("core_wait_ms"));
  }
  if (line.has("steps")) {
    tally.steps = TRY(line.count("steps"));
    tally.sums.machine = TRY(line.count("machine"));
    tally.sums.host = clipped(TRY(line.text("host")), longest_host);
    tally.cost = TRY(line.measure("cost_ms"));
    if (tally.steps < 1 || tally.steps > tally.last_step) {
      return fail(Code::file, "\"steps\" must be from 1 to \"step\"");
    }
  }
  return tally;
}

// The lines of one kind.
class Ledger {
 public:
  Ledger(const History& history, const Events& events)
      : events_(events), speeds_(history.first_step(), history.steps) {}

  [[nodiscard]] bool is_empty() const { return by_layout_.empty(); }

  void add(Tally line) {
    const Event* event = events_.before(line.last_step);
    const std::int64_t layout_began = event != nullptr ? event->step : 0;
    Tally& tally = by_layout_[event != nullptr ? layout_began : -1][line.sums.rank];
    const std::int64_t step_before = std::max(tally.last_step, layout_began);
    if (line.last_step <= step_before) {
      // The job went back to a checkpoint, and the line does not say to which.
      tally.last_step = line.last_step;
      return;
    }
    const std::int64_t most_steps = line.last_step - step_before;
    line.steps = line.steps > 0 ? std::min(line.steps, most_steps) : most_steps;
    line.first_step = line.last_step - line.steps + 1;
    speeds_.add(line.sums.rank, line.last_step, line.steps, line.effort());
    tally.add(std::move(line));
  }

  [[nodiscard]] Breakdown sum_up() const {
    Breakdown breakdown{.has_costs = true, .speed_history = speeds_.relative()};
    if (is_empty()) {
      return breakdown;
    }
    const Tallies& tallies = choose_layout();
    std::vector<Effort> efforts;
    for (const auto& [rank, tally] : tallies) {
      efforts.push_back(tally.effort());
    }
    const std::vector<double> speeds = relative_speeds(efforts);
    for (const auto& [rank, tally] : tallies) {
      RankTimes& own = breakdown.ranks.emplace_back(tally.sums);
      own.times = {};
      own.times.add(tally.sums.times, 1 / static_cast<double>(tally.steps));
      own.core_wait /= static_cast<double>(tally.steps);
      own.speed = speeds[breakdown.ranks.size() - 1];
      ++breakdown.stages[own.stage].timed_replicas;
      breakdown.has_costs &= !std::isnan(tally.cost);
      breakdown.first_step = std::max(breakdown.first_step, tally.first_step);
      breakdown.last_step = std::max(breakdown.last_step, tally.last_step);
      breakdown.steps = std::max(breakdown.steps, tally.steps);
    }
    for (const RankTimes& own : breakdown.ranks) {
      StageTimes& stage = breakdown.stages[own.stage];
      stage.times.add(own.times, 1 / static_cast<double>(stage.timed_replicas));
    }
    return breakdown;
  }

 private:
  [[nodiscard]] const Tallies& choose_layout() const {
    const auto is_warm = [](const auto& layout) {
      return !layout.second.begin()->second.is_warm_up;
    };
    const auto warm = std::find_if(by_layout_.rbegin(), by_layout_.rend(), is_warm);
    return (warm != by_layout_.rend() ? warm : by_layout_.rbegin())->second;
  }

  const Events& events_;
  SpeedHistory speeds_;
  std::map<std::int64_t, Tallies> by_layout_;  // By the step after which it began.
};

}  // namespace

double Breakdown::step_time() const {
  double longest = 0;
  for (const RankTimes& rank : ranks) {
    longest = std::max(longest, rank.times.total());
  }
  return longest;
}

Result<Breakdown> read_breakdown(const std::filesystem::path& folder, const History& history,
                                 const Events& events) {
  Ledger of_all(history, events);
  Ledger of_chosen(history, events);
  const auto add = [&](const Fields& line) -> Status {
    Tally tally = TRY(read_tally(line));
    Ledger& ledger = tally.steps > 0 ? of_all : of_chosen;
    ledger.add(std::move(tally));
    return {};
  };
  for (const char* name : {out_folder::timers_name, out_folder::all_timers_name}) {
    TRY(read_any_json_lines(folder / name, add));
  }
  Breakdown breakdown = (of_all.is_empty() ? of_chosen : of_all).sum_up();
  breakdown.has_all_ranks = !of_all.is_empty();
  return breakdown;
}

}  // namespace headrace::report
