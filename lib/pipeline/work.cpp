#include "pipeline/work.hpp"

#include <array>

namespace headrace {

Status Work::report_metric(std::string_view name, const Scalar& sum, const Scalar& weight,
                           Combination combination) {
  if (is_recomputation()) {
    return {};
  }
  if (sum.is_known() && weight.is_known()) {
    return metrics_.add(name, sum.value, weight.value, combination);
  }
  // A wrong name is this call's error.
  TRY(metrics_.add(name, 0, 0, combination));
  const auto add = [&book = metrics_, own_name = std::string(name), combination,
                    item = describe()](std::span<const double> values) {
    return book.add(own_name, values[0], values[1], combination).within(item);
  };
  return readback_.defer(std::array{sum, weight}, add);
}

}  // namespace headrace
