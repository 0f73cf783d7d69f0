#include "job/reports.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/out_folder.hpp"

namespace headrace::job {
namespace {

using out_folder::json_real;
using NamedReals = std::vector<std::pair<std::string, double>>;

// A member that is an object of reals, after a comma. Nothing if it would be empty.
std::string reals_member(std::string_view name, const NamedReals& reals) {
  std::string members;
  for (const auto& [key, value] : reals) {
    const std::string quoted =
        nlohmann::json(key).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    members += fmt::format("{}{}: {}", members.empty() ? "" : ", ", quoted, json_real(value));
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

std::string timers_line(const RunResult& result, const Mesh& mesh, int rank) {
  NamedReals milliseconds;
  for (std::size_t index = 0; index < timer_count; ++index) {
    const auto timer = static_cast<Phase>(index);
    milliseconds.emplace_back(name_of(timer), result.report.timers.at(rank).milliseconds(timer));
  }
  return fmt::format(R"({{"step": {}, "rank": {}, "stage": {}, "replica": {}{}}})"
                     "\n",
                     result.steps, rank, mesh.axis("stage").value()->index_of(rank),
                     mesh.axis("replica").value()->index_of(rank),
                     reals_member("ms", milliseconds));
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
