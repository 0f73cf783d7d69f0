#pragma once

#include <cstdint>

#include "config/settings.hpp"

namespace headrace {

// The rate that DeepSpeed's scheduler of the same name gives to an update. Updates count from 1.
[[nodiscard]] double learning_rate(const SchedulerSettings& scheduler, std::int64_t update);

}  // namespace headrace
