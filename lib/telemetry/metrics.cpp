#include "telemetry/metrics.hpp"

#include <cmath>

#include "config/text.hpp"

namespace headrace {
namespace {

constexpr std::string_view sum_prefix = "metric.sum/";
constexpr std::string_view weight_prefix = "metric.weight/";

// A combination travels as the presence of a name, which adding up leaves as it is.
std::string mark_of(Combination combination, std::string_view name) {
  return fmt::format("metric.combination{}/{}", static_cast<int>(combination), name);
}

}  // namespace

Status check_series_name(std::string_view name) {
  constexpr std::size_t longest = 200;  // Leaves room in a file name.
  if (name.empty() || name.size() > longest) {
    return fail(Code::argument, "a name must have from 1 to {} bytes, not {}", longest,
                name.size());
  }
  if (!text::is_utf8(name)) {
    return fail(Code::argument, "the name is not UTF-8");
  }
  return {};
}

Status MetricBook::add(std::string_view name, double sum, double weight, Combination combination) {
  if (!std::isfinite(weight) || weight < 0) {
    return fail(Code::argument, "a metric cannot have a weight of {}", weight);
  }
  auto entry = totals_.find(name);
  if (entry == totals_.end()) {
    TRY(check_series_name(name));
    if (totals_.size() == most_metrics) {
      return fail(Code::argument, "\"{}\" is one more than the {} metrics that a step can have",
                  name, most_metrics);
    }
    entry = totals_.emplace(name, Totals{.combination = combination}).first;
  }
  Totals& totals = entry->second;
  if (totals.combination != combination) {
    return fail(Code::argument, "metric \"{}\" was reported with another combination before", name);
  }
  totals.sum += sum;
  totals.weight += weight;
  return {};
}

void MetricBook::write_to(NamedSums& sums) const {
  for (const auto& [name, totals] : totals_) {
    sums[std::string(sum_prefix) + name] = totals.sum;
    sums[std::string(weight_prefix) + name] = totals.weight;
    sums.try_emplace(mark_of(totals.combination, name));
  }
}

Result<std::vector<Metric>> MetricBook::read_from(const NamedSums& sums) {
  std::vector<Metric> metrics;
  for (const auto& [key, sum] : sums) {
    if (!key.starts_with(sum_prefix)) {
      continue;
    }
    const std::string name = key.substr(sum_prefix.size());
    const double weight = value_of(sums, std::string(weight_prefix) + name);
    const bool is_sum = sums.contains(mark_of(Combination::sum, name));
    const bool is_exponent = sums.contains(mark_of(Combination::exp_of_mean, name));
    const bool is_mean = sums.contains(mark_of(Combination::mean, name));
    if (is_sum + is_exponent + is_mean > 1) {
      return fail(Code::mismatch, "ranks disagree on the combination of metric \"{}\"", name);
    }
    if (is_sum) {
      metrics.push_back({name, sum.value(), weight});
    } else if (weight > 0) {
      const double mean = sum.value() / weight;
      metrics.push_back({name, is_exponent ? std::exp(mean) : mean, weight});
    }
  }
  return metrics;
}

}  // namespace headrace
