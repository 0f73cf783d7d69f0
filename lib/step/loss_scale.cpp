#include "step/loss_scale.hpp"

#include <algorithm>

namespace headrace {

void LossScale::note_clean_step() {
  if (!settings_.dynamic) {
    return;
  }
  const bool window_is_clean = ++state_.clean_steps >= settings_.window;
  if (window_is_clean) {
    // Layers that compute in f32 never overflow, and the update must still be able to divide by it.
    constexpr double highest = 0x1p64;
    state_.value *= state_.value < highest ? 2 : 1;
    state_.clean_steps = 0;
  }
  if (window_is_clean || settings_.consecutive_hysteresis) {
    state_.hysteresis = settings_.hysteresis;
  }
}

Status LossScale::note_overflow() {
  if (!settings_.dynamic) {
    return {};
  }
  state_.clean_steps = 0;
  if (state_.hysteresis > 1) {
    --state_.hysteresis;
    return {};
  }
  if (state_.value <= settings_.minimum) {
    return fail(Code::overflow, "gradients overflow even at fp16.min_loss_scale, which is {}",
                settings_.minimum);
  }
  state_.value = std::max(state_.value / 2, settings_.minimum);
  return {};
}

}  // namespace headrace
