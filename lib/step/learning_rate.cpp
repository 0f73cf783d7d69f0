#include "step/learning_rate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace headrace {
namespace {

// These names are part of the stored format.
constexpr const char* rate_control = "learning_rate";
constexpr const char* length_control = "schedule_length";
constexpr const char* start_control = "schedule_start";

// From 0 at the cycle's ends, and after it, to 1 at its peak. `done` counts the earlier updates.
double cycle_height(const CycleSettings& cycle, std::int64_t done) {
  const std::int64_t left = cycle.rise.steps + cycle.fall.steps - done;
  if (left <= 0) {
    return 0;
  }
  const bool is_rising = done <= cycle.rise.steps;
  const CycleSettings::Half& half = is_rising ? cycle.rise : cycle.fall;
  const auto from_end = static_cast<double>(is_rising ? done : left);
  const auto steps = static_cast<double>(half.steps);
  const auto stairs = static_cast<double>(half.stairs);
  return half.stairs == 0 ? from_end / steps : std::floor(from_end * stairs / steps) / stairs;
}

double decay_intervals(const CycleSettings& cycle, std::int64_t done) {
  const std::int64_t beyond = done - cycle.rise.steps - cycle.fall.steps;
  if (beyond <= 0 || cycle.decay_steps == 0) {
    return 0;
  }
  return static_cast<double>(beyond) / static_cast<double>(cycle.decay_steps);
}

double cycle_rate(const CycleSettings& cycle, std::int64_t done) {
  const double gain = (cycle.max_rate - cycle.min_rate) * cycle_height(cycle, done);
  return (cycle.min_rate + gain) / (1 + (cycle.rate_decay * decay_intervals(cycle, done)));
}

double range_test_rate(const RangeTestSettings& test, std::int64_t done) {
  const double intervals = static_cast<double>(done) / static_cast<double>(test.steps);
  const double counted = test.is_staircase ? std::floor(intervals) : intervals;
  return test.min_rate * (1 + (test.growth * counted));
}

double warmup_rate(const SchedulerSettings& scheduler, std::int64_t update) {
  // DeepSpeed's scheduler starts at -1 and steps after each update, so it runs two behind.
  const auto step = static_cast<double>(update - 2);
  const bool cosine = scheduler.kind == SchedulerKind::warmup_cosine;
  if (step < 0) {
    return cosine ? 0 : scheduler.min_rate;
  }

  const auto warmup = static_cast<double>(std::max<std::int64_t>(2, scheduler.warmup_steps));
  const auto total = static_cast<double>(scheduler.total_steps);
  const double decay = std::max(1.0, total - warmup);
  const bool warming = step < warmup;
  double height = 1;  // From 0 at the lowest rate to 1 at the highest.
  if (warming) {
    height = scheduler.linear_warmup ? step / warmup : std::log(step + 1) / std::log(warmup);
  } else if (scheduler.kind == SchedulerKind::warmup_decay) {
    height = std::max(0.0, (total - step) / decay);
  } else if (cosine) {
    const double progress = std::min(1.0, (step - warmup + 1) / decay);
    height = (1 + std::cos(std::numbers::pi * progress)) / 2;
  }

  if (cosine) {
    const double lowest = warming ? scheduler.warmup_min_ratio : scheduler.cosine_min_ratio;
    return scheduler.max_rate * (lowest + ((1 - lowest) * height));
  }
  return scheduler.min_rate + ((scheduler.max_rate - scheduler.min_rate) * height);
}

}  // namespace

double learning_rate(const SchedulerSettings& scheduler, std::int64_t update) {
  switch (scheduler.kind) {
    case SchedulerKind::constant: return scheduler.max_rate;
    case SchedulerKind::one_cycle: return cycle_rate(scheduler.cycle, update - 1);
    case SchedulerKind::range_test: return range_test_rate(scheduler.range_test, update - 1);
    default: return warmup_rate(scheduler, update);
  }
}

std::optional<Betas> scheduled_betas(const SchedulerSettings& scheduler, std::int64_t update) {
  const CycleSettings& cycle = scheduler.cycle;
  if (scheduler.kind != SchedulerKind::one_cycle || !cycle.cycles_momentum) {
    return std::nullopt;
  }
  // DeepSpeed fixes the second, and gives the first update the lowest momentum, not the highest.
  constexpr double second = 0.99;
  const std::int64_t done = update - 1;
  if (done == 0) {
    return Betas{cycle.min_momentum, second};
  }
  const double dip = (cycle.max_momentum - cycle.min_momentum) * cycle_height(cycle, done);
  const double growth = 1 + (cycle.momentum_growth * decay_intervals(cycle, done));
  return Betas{(cycle.max_momentum - dip) * growth, second};
}

double RateSchedule::at(std::int64_t update) const {
  SchedulerSettings scheduler = configured_;
  if (length_) {
    scheduler.total_steps = static_cast<std::int64_t>(std::min<double>(*length_, longest));
  }
  return rate_.value_or(learning_rate(scheduler, update - start_));
}

std::optional<Betas> RateSchedule::betas_at(std::int64_t update) const {
  return rate_ ? std::nullopt : scheduled_betas(configured_, update - start_);
}

Status RateSchedule::set_rate(std::optional<double> rate) {
  if (rate && (!std::isfinite(*rate) || *rate < 0)) {
    return fail(Code::argument, "a learning rate cannot be {}", *rate);
  }
  rate_ = rate;
  return {};
}

Status RateSchedule::set_length(std::int64_t steps) {
  if (!decays()) {
    return fail(Code::config,
                "the scheduler has no length; that takes scheduler.type WarmupDecayLR or "
                "WarmupCosineLR");
  }
  if (steps < 1 || steps > longest) {
    return fail(Code::argument, "a schedule of {} steps is not from 1 to {}", steps, longest);
  }
  length_ = static_cast<double>(steps);
  return {};
}

void RateSchedule::write_to(Terms& terms) const {
  if (rate_) {
    terms.emplace_back("the learning rate", fmt::to_string(*rate_));
  }
  if (length_) {
    terms.emplace_back("the schedule's length", fmt::to_string(*length_));
  }
}

void RateSchedule::write_to(Controls& controls) const {
  if (rate_) {
    controls[rate_control] = {*rate_, configured_.max_rate};
  }
  if (length_) {
    controls[length_control] = {*length_, static_cast<double>(configured_.total_steps)};
  }
  if (start_ != 0) {
    controls[start_control] = {static_cast<double>(start_), 0};
  }
}

void RateSchedule::restore(const Controls& controls) {
  rate_ = find_control(controls, rate_control, configured_.max_rate);
  length_ = find_control(controls, length_control, static_cast<double>(configured_.total_steps));
  const double start = find_control(controls, start_control, 0).value_or(0);
  start_ = static_cast<std::int64_t>(std::min<double>(start, longest));
}

}  // namespace headrace
