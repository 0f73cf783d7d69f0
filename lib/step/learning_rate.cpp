#include "step/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace headrace {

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

}  // namespace headrace
