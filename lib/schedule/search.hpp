#pragma once

#include "schedule/workload.hpp"

namespace headrace {

struct Family {
  std::string name;
  Placement placement;
};

// The placements for which orders are tailored.
[[nodiscard]] std::vector<Family> families_to_try(const PlanRequest& request);

// `auto`: the fastest plan within the memory, among the fixed strategies and orders tailored to the
// costs. Of equally fast ones, the simplest.
Result<Plan> search_for_plan(const Workload& workload);

}  // namespace headrace
