#include "schedule/planner.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "schedule/schedule_file.hpp"
#include "schedule/search.hpp"
#include "schedule/workload.hpp"

namespace headrace {
namespace {

Result<Recipe> recipe_from_file(const PlanRequest& request) {
  const Strategy strategy = TRY(parse_schedule(*request.schedule_text));
  if (strategy.placement.stages != request.stages) {
    return fail(Code::config, "the schedule file is for {} stages, not {}",
                strategy.placement.stages, request.stages);
  }
  return Recipe::fixed("file", strategy);
}

Result<Recipe> recipe_from_name(const PlanRequest& request) {
  const int implied = static_cast<int>(request.partition.size()) / request.stages;
  const int chunks_per_stage = request.chunks_per_stage.value_or(std::max(implied, 2));
  return Recipe::fixed(request.schedule,
                       TRY(find_strategy(request.schedule, request.stages, chunks_per_stage)));
}

Result<Plan> choose_plan(const PlanRequest& request) {
  const Workload workload = TRY(Workload::make(request));
  const bool has_file = request.schedule_text.has_value();
  if (!has_file && request.schedule == "auto") {
    return search_for_plan(workload);
  }
  const Recipe recipe = TRY(has_file ? recipe_from_file(request) : recipe_from_name(request));
  TRY(workload.admits(recipe.placement, has_file ? "the schedule file" : recipe.name));
  return workload.plan(recipe, std::numeric_limits<double>::infinity());
}

}  // namespace

Result<PartitionRule> find_partition_rule(std::string_view name) {
  constexpr std::array<std::string_view, 3> names = {"cost", "uniform", "parameters"};
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) {
    return fail(Code::config, "there is no partition rule \"{}\"; the rules are {}, {} and {}",
                name, names[0], names[1], names[2]);
  }
  return static_cast<PartitionRule>(found - names.begin());
}

Result<Plan> make_plan(const PlanRequest& request) {
  Plan plan = TRY(choose_plan(request));
  // Shares such as thirds leave a whole number a little off.
  plan.simulation.peak_activations = std::round(plan.simulation.peak_activations * 1e10) / 1e10;
  return plan;
}

}  // namespace headrace
