#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/exact_sum.hpp"
#include "base/result.hpp"

namespace headrace {

// The values are those of the HEADRACE_METRIC_ constants.
enum class Combination : std::uint8_t { mean, exp_of_mean, sum };

struct Metric {
  std::string name;
  double value = 0;
  double weight = 0;
};

// Fails for a name that could not label a series in every monitor.
Status check_series_name(std::string_view name);

// What one rank has reported in a window or an evaluation, as running totals. Nothing is divided
// until the totals of all micro-batches and ranks are in.
class MetricBook {
 public:
  static constexpr std::size_t most_metrics = 1024;

  Status add(std::string_view name, double sum, double weight, Combination combination);

  // Puts the totals among other sums that ranks are about to add up.
  void write_to(NamedSums& sums) const;

  // The metrics among such sums, in order of name. A mean of no weight has no value, so is left
  // out.
  [[nodiscard]] static Result<std::vector<Metric>> read_from(const NamedSums& sums);

 private:
  struct Totals {
    Combination combination = Combination::mean;
    ExactSum sum;
    ExactSum weight;
  };

  std::map<std::string, Totals, std::less<>> totals_;
};

}  // namespace headrace
