#include "step/step_counter.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace headrace {

bool StepCounter::would_close(int limit) const {
  return rule_ == BoundaryRule::close ||
         (rule_ == BoundaryRule::automatic && window_.limits + limit >= accumulation_steps_);
}

Terms StepCounter::terms() const {
  constexpr std::array rule_names = {"automatic", "hold", "close"};
  return {{"the boundary rule", rule_names[static_cast<std::size_t>(rule_)]},
          {"gradient_accumulation_steps", std::to_string(accumulation_steps_)}};
}

RunPlan StepCounter::begin_run(const RunRequest& request, std::span<const Supply> supplies,
                               int replica) {
  const int limit = request.limit;
  RunPlan plan{.mode = request.mode, .index = runs_++, .step = history_.steps};
  plan.micro_batches_by_replica.resize(replicas_);
  std::int64_t total = 0;
  for (const Supply& supply : supplies) {
    total += supply.micro_batches;
    plan.longest = std::max(plan.longest, supply.micro_batches);
    plan.micro_batches_by_replica.at(supply.replica) = supply.micro_batches;
  }
  plan.micro_batches = plan.micro_batches_by_replica[replica];

  if (request.mode == Mode::training && !request.is_trial && (total > 0 || is_window_open())) {
    // Gradients must not be stranded in a window that the data will never fill.
    const bool data_ends = std::ranges::all_of(supplies, &Supply::exhausted);
    plan.closes_window = would_close(limit) || (rule_ == BoundaryRule::automatic && data_ends);
    plan.window_offset = window_.longest;
    window_.limits += total > 0 ? limit : 0;
    window_.longest += plan.longest;
    window_.micro_batches += total;
    window_.closing = plan.closes_window;
  }
  plan.is_empty = total == 0 && !plan.closes_window;
  plan.is_end_of_data = plan.is_empty && limit > 0;
  return plan;
}

void StepCounter::end_step(double weight, std::int64_t samples, std::int64_t tokens,
                           StepOutcome outcome) {
  ++history_.steps;
  if (outcome == StepOutcome::updated) {
    ++history_.updates;
    history_.overflows_since_update = 0;
  } else if (outcome == StepOutcome::overflowed) {
    ++history_.overflows_since_update;
  }
  history_.micro_batches += window_.micro_batches;
  history_.samples += samples;
  history_.tokens += tokens;
  history_.last_window_micro_batches = window_.micro_batches;
  history_.last_micro_batch_weight = weight / static_cast<double>(window_.micro_batches);
  window_ = {};
}

double StepCounter::expected_weight(double guess, bool mean_loss_factor) const {
  const std::int64_t micro_batches =
      window_.closing ? window_.micro_batches
                      : std::max({window_.micro_batches, history_.last_window_micro_batches,
                                  accumulation_steps_ * replicas_});
  // The guess may be from nearly empty micro-batches, so the last window has a say too.
  const double each = std::max(guess, history_.last_micro_batch_weight);
  if (mean_loss_factor && each == 1) {
    return static_cast<double>(accumulation_steps_);
  }
  const double weight = (each > 0 ? each : 1) * static_cast<double>(micro_batches);
  constexpr double widest_exponent = 48;  // Leaves f32 room for the gradient and the loss scale.
  return std::exp2(std::clamp(std::ceil(std::log2(weight)), -widest_exponent, widest_exponent));
}

}  // namespace headrace
