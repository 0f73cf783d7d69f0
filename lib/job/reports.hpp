// What a job reports, and its form as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "job/position.hpp"

namespace headrace::job {

// A mean loss and the weight behind it. The loss is NaN where there is none.
struct Score {
  double loss = 0;
  double weight = 0;
};

// One rank's timers since they were last reported.
struct TimerRecord {
  std::int64_t step = 0;
  int rank = 0;
  int stage = 0;
  int replica = 0;
  std::vector<std::pair<std::string, double>> milliseconds;
};

struct StepRecord {
  Position reached;
  Score score;
  double gradient_norm = 0;
  double learning_rate = 0;
  bool skipped = false;
  double seconds = 0;
  std::vector<TimerRecord> timers;
  std::string log;  // The engine's lines.
};

struct EvaluationRecord {
  std::int64_t step = 0;
  Score score;
};

// One object on one line. Reals round-trip, and are null unless finite.
[[nodiscard]] std::string to_json(const Score& score);
[[nodiscard]] std::string to_json(const StepRecord& record);
[[nodiscard]] std::string to_json(const TimerRecord& record);
[[nodiscard]] std::string to_json(const EvaluationRecord& record);

// The step of a record that was written so.
[[nodiscard]] std::optional<std::int64_t> step_in_json(std::string_view line);

// The loss, perplexity and weight, for people.
[[nodiscard]] std::string to_text(const Score& score);

}  // namespace headrace::job
