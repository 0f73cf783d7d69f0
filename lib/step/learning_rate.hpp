#pragma once

#include <cstdint>
#include <optional>

#include "config/settings.hpp"
#include "wire/agreement.hpp"
#include "wire/manifest.hpp"

namespace headrace {

// The rate that DeepSpeed's scheduler of the same name gives to an update. Updates count from 1.
[[nodiscard]] double learning_rate(const SchedulerSettings& scheduler, std::int64_t update);

// Likewise, if that scheduler sets Adam's betas.
[[nodiscard]] std::optional<Betas> scheduled_betas(const SchedulerSettings& scheduler,
                                                   std::int64_t update);

// The config's scheduler, and what the host has set in its place.
class RateSchedule {
 public:
  static constexpr std::int64_t longest = std::int64_t{1} << 53;  // A double holds it.

  explicit RateSchedule(const SchedulerSettings& configured) : configured_(configured) {}

  [[nodiscard]] double at(std::int64_t update) const;
  [[nodiscard]] std::optional<Betas> betas_at(std::int64_t update) const;

  // Whether it decays, and leaves the step at which that ends to the host or its job; and whether
  // neither has given that yet.
  [[nodiscard]] bool takes_length() const { return decays() && configured_.total_steps == 0; }
  [[nodiscard]] bool lacks_length() const { return takes_length() && !length_; }

  // None goes back to the scheduler.
  Status set_rate(std::optional<double> rate);
  Status set_length(std::int64_t steps);

  // Has the scheduler take the update after this many for its first.
  void start_after(std::int64_t updates) { start_ = updates; }

  // Adds what ranks must have set alike.
  void write_to(Terms& terms) const;

  void write_to(Controls& controls) const;
  void restore(const Controls& controls);

 private:
  [[nodiscard]] bool decays() const {
    return configured_.kind == SchedulerKind::warmup_decay ||
           configured_.kind == SchedulerKind::warmup_cosine;
  }

  SchedulerSettings configured_;
  std::optional<double> rate_;
  std::optional<double> length_;
  std::int64_t start_ = 0;
};

}  // namespace headrace
