// The lines of a job's logs. Each is one JSON object that begins with its step.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "mesh/mesh.hpp"
#include "step/run.hpp"

namespace headrace::job {

// What the job knows of a step, besides its result.
struct StepFacts {
  std::int64_t samples = 0;  // So far.
  std::int64_t tokens = 0;   // Likewise.
  double seconds = 0;
};

[[nodiscard]] std::string step_line(const RunResult& result, const StepFacts& facts);
[[nodiscard]] std::string evaluation_line(const RunResult& result);
[[nodiscard]] std::string timers_line(const RunResult& result, const Mesh& mesh, int rank);

[[nodiscard]] std::optional<std::int64_t> step_in_line(std::string_view line);

}  // namespace headrace::job
