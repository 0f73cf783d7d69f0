#pragma once

#include <optional>

#include "base/result.hpp"
#include "config/settings.hpp"
#include "wire/manifest.hpp"

namespace headrace {

// The factor that keeps fp16 gradients from underflowing, adjusted by DeepSpeed's documented rule.
// Every rank keeps its own, and they agree because they hear of the same overflows.
class LossScale {
 public:
  explicit LossScale(const LossScaleSettings& settings)
      : settings_(settings), state_(initial_state()) {}

  [[nodiscard]] double value() const { return state_.value; }

  // For checkpoints. A static scale has no state: it is whatever the config says.
  [[nodiscard]] std::optional<LossScaleState> state() const {
    return settings_.dynamic ? std::optional(state_) : std::nullopt;
  }
  void restore(const std::optional<LossScaleState>& saved) {
    state_ = settings_.dynamic && saved ? *saved : initial_state();
  }

  void note_clean_step();

  // Fails if the scale should fall and cannot.
  Status note_overflow();

 private:
  [[nodiscard]] LossScaleState initial_state() const {
    return {.value = settings_.initial, .hysteresis = settings_.hysteresis};
  }

  LossScaleSettings settings_;
  LossScaleState state_;
};

}  // namespace headrace
