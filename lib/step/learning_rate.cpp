#include "step/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace headrace {
namespace {

// These names are part of the stored format.
constexpr const char* rate_control = "learning_rate";
constexpr const char* length_control = "schedule_length";

}  // namespace

double learning_rate(const SchedulerSettings& scheduler, std::int64_t update) {
  if (scheduler.kind == SchedulerKind::constant) {
    return scheduler.max_rate;
  }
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

double RateSchedule::at(std::int64_t update) const {
  SchedulerSettings scheduler = configured_;
  if (length_) {
    scheduler.total_steps = static_cast<std::int64_t>(std::min<double>(*length_, longest));
  }
  return rate_.value_or(learning_rate(scheduler, update));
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
}

void RateSchedule::restore(const Controls& controls) {
  rate_ = find_control(controls, rate_control, configured_.max_rate);
  length_ = find_control(controls, length_control, static_cast<double>(configured_.total_steps));
}

}  // namespace headrace
