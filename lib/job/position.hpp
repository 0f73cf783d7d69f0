// Where a job is in its data, and where it ends.
#pragma once

#include <cstdint>

#include "job/settings.hpp"

namespace headrace::job {

// How far a job has come since its very first step.
struct Position {
  std::int64_t steps = 0;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
};

struct DataSize {
  std::int64_t rows = 0;
  std::int64_t step_rows = 0;
};

// The next row to take, in the order of its pass over the data.
struct DataPosition {
  std::int64_t pass = 0;
  std::int64_t row = 0;
};

// Counting samples, not steps, lets a job go on with another batch size or other replicas.
[[nodiscard]] constexpr DataPosition data_position(Position reached, std::int64_t rows) {
  return {.pass = reached.samples / rows, .row = reached.samples % rows};
}

// The step at which the settings' steps and epochs end a job that goes on from `start`.
[[nodiscard]] std::int64_t last_step(const JobSettings& settings, DataSize size, Position start);

}  // namespace headrace::job
