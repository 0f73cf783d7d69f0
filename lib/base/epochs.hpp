// Where a job is in its data, and where it ends.
#pragma once

#include <cstdint>
#include <optional>

namespace headrace {

// With neither end, a job makes one pass over its data.
struct JobLength {
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
};

struct DataSize {
  std::int64_t rows = 0;
  std::int64_t step_rows = 0;
};

// How far a job has come since its very first step. Counting rows too lets it go on with another
// batch size or other replicas.
struct JobPosition {
  std::int64_t steps = 0;
  std::int64_t rows = 0;
};

// The step at which a job ends that goes on from `start`.
[[nodiscard]] std::int64_t last_step_of(const JobLength& length, DataSize size, JobPosition start);

}  // namespace headrace
