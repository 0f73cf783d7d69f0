#include "job/reports.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

namespace headrace::job {
namespace {

std::string real(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

std::string members(const Score& score) {
  return fmt::format(R"("weight": {}, "loss": {}, "perplexity": {})", real(score.weight),
                     real(score.loss), real(std::exp(score.loss)));
}

}  // namespace

std::string to_json(const Score& score) { return fmt::format("{{{}}}\n", members(score)); }

std::string to_json(const StepRecord& record) {
  return fmt::format(R"({{"step": {}, "samples": {}, "tokens": {}, {}, "grad_norm": {}, "lr": {}, )"
                     R"("skipped": {}, "step_seconds": {}}})"
                     "\n",
                     record.reached.steps, record.reached.samples, record.reached.tokens,
                     members(record.score), real(record.gradient_norm), real(record.learning_rate),
                     record.skipped, real(record.seconds));
}

std::string to_json(const TimerRecord& record) {
  std::string timers;
  for (const auto& [name, milliseconds] : record.milliseconds) {
    timers += fmt::format(R"({}"{}": {})", timers.empty() ? "" : ", ", name, real(milliseconds));
  }
  return fmt::format(R"({{"step": {}, "rank": {}, "stage": {}, "replica": {}, "ms": {{{}}}}})"
                     "\n",
                     record.step, record.rank, record.stage, record.replica, timers);
}

std::string to_json(const EvaluationRecord& record) {
  return fmt::format("{{\"step\": {}, {}}}\n", record.step, members(record.score));
}

std::optional<std::int64_t> step_in_json(std::string_view line) {
  constexpr std::string_view opening = R"({"step": )";
  std::int64_t step = 0;
  if (!line.starts_with(opening) ||
      std::from_chars(line.begin() + opening.size(), line.end(), step).ec != std::errc()) {
    return std::nullopt;
  }
  return step;
}

std::string to_text(const Score& score) {
  if (score.weight == 0) {
    return "no loss: the data has no labelled tokens";
  }
  return fmt::format("loss: {:.6f} perplexity: {:.4f} tokens: {}", score.loss, std::exp(score.loss),
                     score.weight);
}

}  // namespace headrace::job
