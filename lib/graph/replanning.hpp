// Other plans for a job that is running, and what it takes to change to them.
#pragma once

#include <map>
#include <set>
#include <span>

#include "graph/blueprint.hpp"

namespace headrace {

// Whether the job's layers are to move when its ranks' speeds change.
[[nodiscard]] bool rebalances(const Blueprint& plan);

// The best plan for these speeds, by rank, whatever the config says of the cuts; or the plan with
// these cuts. Every rank keeps its place, and layer 0 its stage. They fail if nothing fits.
Result<Blueprint> plan_for_speeds(const Blueprint& present, std::vector<double> speeds);
Result<Blueprint> plan_with_cuts(const Blueprint& present, std::vector<int> partition);

// What a step would take at these speeds. It is in seconds if they are costs a second.
[[nodiscard]] double step_time_at(const Blueprint& plan, std::vector<double> speeds);

// The cost of one micro-batch's forwards and backwards on a stage.
[[nodiscard]] double stage_cost(const Blueprint& plan, int stage);

// For each stage that gives and each that takes, the weights that the one takes from the other. A
// stage takes from itself what it keeps. A pair is there if a layer moves, even one without
// weights.
using Handovers = std::map<std::pair<int, int>, std::set<int>>;
[[nodiscard]] Handovers weights_to_hand_over(const Blueprint& present, const Blueprint& next);

struct MoveForecast {
  double seconds = 0;
  bool fits = true;  // While the layers that move are on two stages at once.
};

[[nodiscard]] MoveForecast forecast_move(const Blueprint& present, const Blueprint& next);

// "layers 9 to 12 moved from stage 1 to stage 0".
[[nodiscard]] std::string describe_move(const Blueprint& present, const Blueprint& next);

}  // namespace headrace
