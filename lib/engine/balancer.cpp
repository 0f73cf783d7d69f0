#include "engine/balancer.hpp"

#include <algorithm>
#include <cmath>

#include "base/median.hpp"
#include "graph/replanning.hpp"

namespace headrace {
namespace {

constexpr double sample_seconds = 1;
constexpr double least_change = 0.07;  // In a rank's speed against the mean, to plan again.
constexpr double least_gain = 0.1;     // Of a step's time.
constexpr double least_return = 2;     // On the time of a move.
constexpr std::size_t most_patience = 768;
constexpr std::size_t calm_to_halve_patience = 10;  // In multiples of it.

double seconds_in(const TimerTotals& timers, Phase timer) {
  return timers.milliseconds(timer) / 1e3;
}

// All of a rank's time but what no step takes.
double seconds_of_steps(const TimerTotals& timers) {
  double seconds = 0;
  for (std::size_t timer = 0; timer < timer_count; ++timer) {
    seconds += seconds_in(timers, static_cast<Phase>(timer));
  }
  return seconds - seconds_in(timers, Phase::evaluation) - seconds_in(timers, Phase::checkpoint);
}

// Each over their geometric mean, since a batch of longer samples slows all ranks alike.
std::vector<double> against_mean(std::vector<double> speeds) {
  double mean = 0;
  for (const double speed : speeds) {
    mean += std::log(speed) / static_cast<double>(speeds.size());
  }
  for (double& speed : speeds) {
    speed /= std::exp(mean);
  }
  return speeds;
}

std::string describe_speeds(const std::vector<double>& speeds) {
  const auto [slowest, fastest] = std::ranges::minmax_element(speeds);
  if (*slowest > (1 - least_change) * *fastest) {
    return "the ranks are equally fast";
  }
  return fmt::format("rank {} computes at {:.0f}% of the speed of rank {}",
                     slowest - speeds.begin(), 100 * *slowest / *fastest, fastest - speeds.begin());
}

}  // namespace

Task<std::optional<Balancer::Proposal>> Balancer::look(const Assignment& assignment,
                                                       const Group& everyone, TimerTotals timers,
                                                       std::int64_t steps_left) {
  const Blueprint& plan = assignment.blueprint();
  const int ranks = everyone.members().size();
  next_look_ = counts_.steps + 1;
  if (!sampled_) {
    sampled_.emplace(counts_, timers);
    own_cost_ = stage_cost(plan, assignment.stage());
    considered_ = plan.hardware().speeds;
    considered_.resize(ranks, 1);
    co_return std::nullopt;
  }
  const auto steps = static_cast<double>(counts_.steps - sampled_->first.steps);
  const auto micro_batches =
      static_cast<double>(counts_.micro_batches - sampled_->first.micro_batches);
  const TimerTotals spent = timers.since(sampled_->second);
  const double busy = seconds_in(spent, Phase::forward) + seconds_in(spent, Phase::backward);
  NamedSums sums;
  sums[std::to_string(everyone.members().own)] += busy > 0 ? own_cost_ * micro_batches / busy : 0;
  if (everyone.members().own == 0) {
    sums["seconds"] += seconds_of_steps(spent);
    sums["steps left"] += static_cast<double>(steps_left);
  }
  sums = co_await everyone.all_reduce(std::move(sums));

  // The first steps may have been far slower or faster than these, so it lengthens by degrees.
  const double seconds = value_of(sums, "seconds");
  const double enough = std::min(steps * sample_seconds / std::max(seconds, 1e-9), 100 * steps);
  if (seconds < sample_seconds / 2) {
    next_look_ = sampled_->first.steps + static_cast<std::int64_t>(std::ceil(enough));
    co_return std::nullopt;
  }
  next_look_ = counts_.steps + static_cast<std::int64_t>(std::ceil(enough));
  sampled_.emplace(counts_, timers);

  Sample sample{.step_seconds = seconds / steps};
  for (int rank = 0; rank < ranks; ++rank) {
    sample.speeds.push_back(value_of(sums, std::to_string(rank)));
  }
  // A replica that had no data tells nothing of its speed.
  if (std::ranges::min(sample.speeds) <= 0) {
    co_return std::nullopt;
  }
  if (++calm_ >= calm_to_halve_patience * patience_) {
    patience_ = std::max(patience_ / 2, least_patience);
    calm_ = 0;
  }
  samples_.push_back(std::move(sample));
  while (samples_.size() > patience_) {
    samples_.pop_front();
  }
  co_return consider(plan, static_cast<std::int64_t>(value_of(sums, "steps left")));
}

void Balancer::start_anew() {
  sampled_.reset();
  samples_.clear();
  next_look_ = counts_.steps + 1;
}

std::optional<Balancer::Proposal> Balancer::consider(const Blueprint& plan,
                                                     std::int64_t steps_left) {
  // A job of unknown length is taken to be half done.
  const auto steps = static_cast<double>(steps_left < 0 ? counts_.steps : steps_left);
  if (steps < 2 || samples_.size() < patience_ || !has_lasting_change()) {
    return std::nullopt;
  }
  const auto typical = [&](const auto& figure_of) {
    std::vector<double> figures(samples_.size());
    std::ranges::transform(samples_, figures.begin(), figure_of);
    return median_of(std::move(figures));
  };
  std::vector<double> speeds(considered_.size());
  for (std::size_t rank = 0; rank < speeds.size(); ++rank) {
    speeds[rank] = typical([&](const Sample& sample) { return sample.speeds[rank]; });
  }
  const double step_seconds = typical(&Sample::step_seconds);

  Result<Blueprint> next = plan_for_speeds(plan, speeds);
  const auto gain_at = [&](const std::vector<double>& supposed) {
    return step_time_at(plan, supposed) - step_time_at(next.value(), supposed);
  };
  const double gain = next.ok() ? gain_at(speeds) : 0;
  if (gain < least_gain * step_seconds) {
    considered_ = std::move(speeds);
    return std::nullopt;
  }
  if (!std::ranges::all_of(samples_, [&](const Sample& sample) {
        return gain_at(sample.speeds) >= least_gain * sample.step_seconds;
      })) {
    return std::nullopt;
  }
  // Whether it moves or not, it should not be asked again at once.
  grow_patience();
  const MoveForecast move = forecast_move(plan, next.value());
  if (!move.fits || gain * steps < least_return * move.seconds) {
    return std::nullopt;
  }
  return Proposal{std::move(next).value(),
                  fmt::format("{}, and a step should take {:.0f}% less time",
                              describe_speeds(speeds), 100 * gain / step_seconds)};
}

// Whether some rank has been slower in every sample than it was taken to be, or faster in every
// one.
bool Balancer::has_lasting_change() const {
  const std::vector<double> expected = against_mean(considered_);
  std::vector<std::size_t> slower(expected.size());
  std::vector<std::size_t> faster(expected.size());
  for (const Sample& sample : samples_) {
    const std::vector<double> found = against_mean(sample.speeds);
    for (std::size_t rank = 0; rank < found.size(); ++rank) {
      slower[rank] += found[rank] < (1 - least_change) * expected[rank] ? 1 : 0;
      faster[rank] += found[rank] > (1 + least_change) * expected[rank] ? 1 : 0;
    }
  }
  return std::max(std::ranges::max(slower), std::ranges::max(faster)) == samples_.size();
}

void Balancer::grow_patience() {
  patience_ = std::min(2 * patience_, most_patience);
  calm_ = 0;
}

}  // namespace headrace
