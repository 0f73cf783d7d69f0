#pragma once

#include <cstdint>
#include <optional>

#include "config/settings.hpp"
#include "wire/agreement.hpp"
#include "wire/manifest.hpp"

namespace headrace {

// The rate that DeepSpeed's scheduler of the same name gives to an update. Updates count from 1.
[[nodiscard]] double learning_rate(const SchedulerSettings& scheduler, std::int64_t update);

// The config's scheduler, and what the host has set in its place.
class RateSchedule {
 public:
  explicit RateSchedule(const SchedulerSettings& configured) : configured_(configured) {}

  [[nodiscard]] double at(std::int64_t update) const;

  // None goes back to the scheduler.
  Status set_rate(std::optional<double> rate);
  Status set_length(std::int64_t steps);

  // Adds what ranks must have set alike.
  void write_to(Terms& terms) const;

  void write_to(Controls& controls) const;
  void restore(const Controls& controls);

 private:
  static constexpr std::int64_t longest = std::int64_t{1} << 53;  // A double holds it.

  SchedulerSettings configured_;
  std::optional<double> rate_;
  std::optional<double> length_;
};

}  // namespace headrace
