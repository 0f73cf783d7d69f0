#include "job/reports.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/out_folder.hpp"

namespace headrace::job {
namespace {

using out_folder::json_real;
using NamedReals = std::vector<std::pair<std::string, double>>;

std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// A member that is an object of reals, after a comma. Nothing if it would be empty.
std::string reals_member(std::string_view name, const NamedReals& reals) {
  std::string members;
  for (const auto& [key, value] : reals) {
    members +=
        fmt::format("{}{}: {}", members.empty() ? "" : ", ", json_text(key), json_real(value));
  }
  return reals.empty() ? "" : fmt::format(R"(, "{}": {{{}}})", name, members);
}

// A language model's two metrics are the line's own loss and perplexity, and are not repeated.
std::string score_members(const RunResult& result) {
  const std::string loss = json_real(result.loss ? result.loss->value : NAN);
  double perplexity = NAN;
  NamedReals metrics;
  for (const Metric& metric : result.metrics) {
    if (metric.name == "Perplexity") {
      perplexity = metric.value;
    } else if (metric.name != "CrossEntropy" || json_real(metric.value) != loss) {
      metrics.emplace_back(metric.name, metric.value);
    }
  }
  return fmt::format(R"("weight": {}, "loss": {}, "perplexity": {}{}{})",
                     json_real(result.weight.value_or(NAN)), loss, json_real(perplexity),
                     reals_member("loss_terms", result.loss ? result.loss->terms : NamedReals()),
                     reals_member("metrics", metrics));
}

std::string timers_members(std::int64_t step, int rank, Position position,
                           const TimerTotals& timers) {
  NamedReals milliseconds;
  for (std::size_t index = 0; index < timer_count; ++index) {
    const auto timer = static_cast<Phase>(index);
    milliseconds.emplace_back(name_of(timer), timers.milliseconds(timer));
  }
  return fmt::format(R"("step": {}, "rank": {}, "stage": {}, "replica": {}{})", step, rank,
                     position.stage, position.replica, reals_member("ms", milliseconds));
}

// It is worth only a few digits.
std::string measurement(double value) {
  return std::isfinite(value) ? fmt::format("{:.4g}", value) : "null";
}

std::string measurements(std::span<const double> values) {
  std::vector<std::string> texts(values.size());
  std::ranges::transform(values, texts.begin(), measurement);
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string layers_by_stage(std::span<const int> stage_of_layer) {
  std::vector<int> counts(std::ranges::max(stage_of_layer) + 1);
  for (const int stage : stage_of_layer) {
    ++counts[stage];
  }
  return fmt::format("[{}]", fmt::join(counts, ", "));
}

std::string event_line(std::int64_t step, std::string_view event, std::string_view members) {
  return fmt::format(R"({{"step": {}, "event": "{}", "time": {}{}}})"
                     "\n",
                     step, event, std::time(nullptr), members);
}

}  // namespace

std::string step_line(const RunResult& result, const StepFacts& facts) {
  return fmt::format(R"({{"step": {}, "samples": {}, "tokens": {}, {}, "grad_norm": {}, "lr": {}, )"
                     R"("skipped": {}, "step_seconds": {}}})"
                     "\n",
                     result.steps, facts.samples, facts.tokens, score_members(result),
                     json_real(result.step->gradient_norm), json_real(result.step->learning_rate),
                     result.step->skipped, json_real(facts.seconds));
}

std::string evaluation_line(const RunResult& result) {
  return fmt::format("{{\"step\": {}, {}}}\n", result.steps, score_members(result));
}

std::string timers_line(const RunResult& result, int rank, Position position) {
  return fmt::format("{{{}}}\n",
                     timers_members(result.steps, rank, position, result.report.timers.at(rank)));
}

std::string survey_lines(const Survey& survey) {
  std::string lines;
  for (int index = 0; index < std::ssize(survey.ranks); ++index) {
    const Survey::Rank& rank = survey.ranks[index];
    lines += fmt::format(R"({{{}, "steps": {}, "machine": {}, "host": {}, "cost_ms": {}, )"
                         R"("core_wait_ms": {}}})"
                         "\n",
                         timers_members(survey.last_step, index, rank.position, rank.timers),
                         survey.steps, rank.machine, json_text(rank.host),
                         measurement(1e3 * rank.cost_seconds.value_or(NAN)),
                         measurement(static_cast<double>(rank.core_wait) / 1e6));
  }
  return lines;
}

std::string link_lines(const Survey& survey) {
  std::string lines;
  for (const LinkTraffic& link : survey.links) {
    lines += fmt::format(
        R"({{"step": {}, "steps": {}, "between": "{}", "from": {}, "to": {}, "joins_stages": {}, )"
        R"("bytes": {}, "bandwidth": {}, "latency": {}}})"
        "\n",
        survey.last_step, survey.steps, link.joins_machines ? "machines" : "ranks", link.from,
        link.to, link.joins_stages, link.bytes, measurement(link.speed.bandwidth),
        measurement(link.speed.latency));
  }
  return lines;
}

std::string start_line(const Start& start, std::int64_t lost_steps, const Assignment& assignment) {
  const Blueprint& blueprint = assignment.blueprint();
  const Settings& settings = blueprint.settings;
  const Hardware& hardware = blueprint.hardware();
  std::vector<int> machines;
  std::vector<double> speeds;
  for (int rank = 0; rank < assignment.everyone().size(); ++rank) {
    machines.push_back(hardware.machine_of(rank));
    speeds.push_back(hardware.speed_of(rank));
  }
  const std::string how =
      fmt::format(R"(, "resumed": {}, "lost_steps": {}, "seconds": {})", start.is_resumed,
                  lost_steps, json_real(start.seconds.value_or(NAN)));
  const std::string layout = fmt::format(
      R"(, "ranks": {}, "stages": {}, "replicas": {}, "schedule": {}, "partition": [{}], )"
      R"("layers": {}, "link_dtype": {})",
      machines.size(), settings.stages, settings.replicas, json_text(blueprint.plan.name),
      fmt::join(blueprint.plan.partition, ", "), layers_by_stage(blueprint.stage_of_layer),
      settings.narrows_links ? R"("bf16")" : "null");
  const std::string found = fmt::format(R"(, "machines": [{}], "speeds": {})",
                                        fmt::join(machines, ", "), measurements(speeds));
  return event_line(start.step, "start", how + layout + found);
}

std::string move_line(const Move& move) {
  return event_line(
      move.step, "move",
      fmt::format(R"(, "seconds": {}, "bytes": {}, "earlier_layers": {}, "layers": {}, )"
                  R"("speeds": {}, "description": {})",
                  json_real(move.seconds), move.bytes, layers_by_stage(move.earlier_stage_of_layer),
                  layers_by_stage(move.stage_of_layer), measurements(move.speeds),
                  json_text(move.description)));
}

std::string end_line(std::int64_t step, bool is_done) {
  return event_line(step, is_done ? "done" : "stop", "");
}

bool ends_with_done(std::string_view events) {
  const std::size_t last = events.rfind(R"("event": )");
  return last != std::string_view::npos && events.substr(last).starts_with(R"("event": "done")");
}

std::optional<std::int64_t> step_in_line(std::string_view line) {
  const nlohmann::json fields = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto step = fields.find("step");
  if (step == fields.end() || !step->is_number_integer()) {
    return std::nullopt;
  }
  return step->get<std::int64_t>();
}

}  // namespace headrace::job
