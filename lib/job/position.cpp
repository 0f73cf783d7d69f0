#include "job/position.hpp"

#include <algorithm>
#include <limits>

#include "base/sizes.hpp"

namespace headrace::job {

std::int64_t last_step(const JobSettings& settings, DataSize size, Position start) {
  if (settings.steps && !settings.epochs) {
    return *settings.steps;
  }
  const auto [rows, batch] = size;
  const DataPosition next = data_position(start, rows);
  const std::int64_t passes_left = settings.epochs.value_or(1) - next.pass;
  if (passes_left <= 0) {
    return start.steps;
  }
  // The steps so far may have been of another size.
  const std::int64_t end_of_pass = start.steps + divide_rounding_up(rows - next.row, batch);
  constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();
  const std::int64_t later_steps =
      checked_multiply(divide_rounding_up(rows, batch), passes_left - 1).value_or(endless);
  return std::min(end_of_pass + std::min(later_steps, endless - end_of_pass),
                  settings.steps.value_or(endless));
}

}  // namespace headrace::job
