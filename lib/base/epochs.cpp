#include "base/epochs.hpp"

#include <algorithm>
#include <limits>

#include "base/sizes.hpp"

namespace headrace {

std::int64_t last_step_of(const JobLength& length, DataSize size, JobPosition start) {
  if (length.steps && !length.epochs) {
    return *length.steps;
  }
  const auto [rows, batch] = size;
  const std::int64_t passes_left = length.epochs.value_or(1) - (start.rows / rows);
  if (passes_left <= 0) {
    return start.steps;
  }
  // The steps so far may have been of another size.
  const std::int64_t end_of_pass =
      start.steps + divide_rounding_up(rows - (start.rows % rows), batch);
  constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();
  const std::int64_t later_steps =
      checked_multiply(divide_rounding_up(rows, batch), passes_left - 1).value_or(endless);
  return std::min(end_of_pass + std::min(later_steps, endless - end_of_pass),
                  length.steps.value_or(endless));
}

}  // namespace headrace
