#include "graph/replanning.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "graph/job_forecast.hpp"

namespace headrace {
namespace {

Result<Blueprint> plan_again(const Blueprint& present, JobOptions options) {
  Blueprint next = TRY(Blueprint::make(std::move(options), present.graph));
  if (!next.forecast->fits) {
    return fail(Code::memory, "{}", next.forecast->choice);
  }
  if (next.stage_of_layer[0] != present.stage_of_layer[0]) {
    return fail(Code::argument, "layer 0 cannot move, since its stage reads the queue");
  }
  next.settings = present.settings;
  return next;
}

// The shares of a stage's weights, and of its trained ones, that come from other stages.
struct Gain {
  double weights = 0;
  double trained = 0;
};

Gain gain_of(int stage, const Handovers& handovers, const MemoryModel& model) {
  Gain gained;
  Gain all;
  for (const auto& [stages, weights] : handovers) {
    if (stages.second != stage) {
      continue;
    }
    for (const int index : weights) {
      const MemoryModel::Weight& weight = model.weights[index];
      const double trained = weight.is_trained ? weight.elements : 0;
      all = {all.weights + weight.bytes(), all.trained + trained};
      if (stages.first != stage) {
        gained = {gained.weights + weight.bytes(), gained.trained + trained};
      }
    }
  }
  return {gained.weights / std::max(all.weights, 1.0), gained.trained / std::max(all.trained, 1.0)};
}

// What a stage holds during a move. The state that arrives counts as its messages.
Footprint footprint_in_move(const Footprint& before, const Footprint& after, Gain gain,
                            const Settings& settings) {
  // With buckets, a stage's replicas deal all of its optimizer state anew.
  const bool deals_anew = settings.replicas > 1 && settings.zero_stage >= 1 &&
                          (settings.zero_stage < 3 || settings.deals_whole);
  if (deals_anew) {
    gain = {.weights = settings.zero_stage == 3 ? 1 : gain.weights, .trained = 1};
  }
  Footprint during;
  for (std::size_t number = 0; number < store_count; ++number) {
    const auto store = static_cast<Store>(number);
    for (const Category kept :
         {Category::weights, Category::optimizer, Category::save, Category::base}) {
      during.add(store, kept, before.of(store, kept));
    }
    during.add(store, Category::messages,
               gain.weights * after.of(store, Category::weights) +
                   gain.trained * after.of(store, Category::optimizer));
  }
  return during;
}

// For a stage to get its new state, if all of it came over the slowest link that brings any.
double seconds_to_arrive(int stage, const Footprint& during, const Handovers& handovers,
                         const Blueprint& present) {
  // State is copied twice on its way, and lands on pages that are new.
  constexpr double copying_bandwidth = 1e9;
  double bytes = 0;
  for (std::size_t store = 0; store < store_count; ++store) {
    bytes += during.of(static_cast<Store>(store), Category::messages);
  }
  double seconds = bytes / copying_bandwidth;
  const Hardware& hardware = present.hardware();
  const int to = present.forecast->grid.at(stage, 0);
  for (const auto& [stages, weights] : handovers) {
    if (stages.second == stage && stages.first != stage) {
      const int from = present.forecast->grid.at(stages.first, 0);
      const int sharers =
          hardware.machine_of(from) == hardware.machine_of(to) ? 1 : present.settings.replicas;
      seconds = std::max(seconds, hardware.link_between(from, to).seconds_for(sharers * bytes));
    }
  }
  return seconds;
}

}  // namespace

bool rebalances(const Blueprint& plan) {
  const PlanSettings& wishes = plan.settings.plan;
  // A host's optimizer may keep state of its own, whoever has allowed the layers to move.
  const bool is_open = wishes.schedule == "auto" && !plan.inputs->estimates.schedule_text &&
                       wishes.partition.empty() && wishes.partition_rule == "cost" &&
                       plan.settings.optimizer.kind != OptimizerKind::host;
  return plan.settings.stages > 1 && plan.graph.allows(Allowance::moves) &&
         wishes.rebalances.value_or(is_open);
}

Result<Blueprint> plan_for_speeds(const Blueprint& present, std::vector<double> speeds) {
  JobOptions options = present.options();
  options.estimates.hardware.speeds = std::move(speeds);
  options.settings.plan.partition.clear();
  options.settings.plan.partition_rule = "cost";
  // The partition may be all that has told a fixed schedule its number of chunks.
  if (options.settings.plan.schedule == "interleaved") {
    options.settings.plan.chunks_per_stage =
        present.plan.strategy.placement.chunks() / present.settings.stages;
  }
  return plan_again(present, std::move(options));
}

Result<Blueprint> plan_with_cuts(const Blueprint& present, std::vector<int> partition) {
  JobOptions options = present.options();
  options.settings.plan.partition = std::move(partition);
  return plan_again(present, std::move(options));
}

double step_time_at(const Blueprint& plan, std::vector<double> speeds) {
  JobOptions options = plan.options();
  options.estimates.hardware.speeds = std::move(speeds);
  return step_time_of(options, plan);
}

double stage_cost(const Blueprint& plan, int stage) {
  const std::vector<LayerCost>& layers = plan.inputs->estimates.layers;
  double total = 0;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    if (plan.stage_of_layer[layer] == stage) {
      const LayerCost& cost = layers[layer];
      const bool is_recomputed = plan.settings.recomputation_interval > 0 ||
                                 (!plan.is_recomputed.empty() && plan.is_recomputed[layer]);
      total += cost.forward * (is_recomputed ? 2 : 1) + cost.backward_input + cost.backward_weight;
    }
  }
  return total;
}

Handovers weights_to_hand_over(const Blueprint& present, const Blueprint& next) {
  const std::span<const Graph::Layer> layers = present.graph.layers();
  std::set<std::pair<int, int>> holds;  // A stage and a weight.
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    for (const Graph::Use& use : layers[layer].uses) {
      holds.emplace(present.stage_of_layer[layer], use.weight);
    }
  }
  Handovers handovers;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    const int to = next.stage_of_layer[layer];
    handovers.try_emplace({present.stage_of_layer[layer], to});
    for (const Graph::Use& use : layers[layer].uses) {
      const int first_holder =
          present.stage_of_layer[present.graph.weights()[use.weight].first_layer];
      handovers[{holds.contains({to, use.weight}) ? to : first_holder, to}].insert(use.weight);
    }
  }
  return handovers;
}

MoveForecast forecast_move(const Blueprint& present, const Blueprint& next) {
  const FitRequest request = present.options().request(Room::Reach::with_reserve);
  const Handovers handovers = weights_to_hand_over(present, next);
  std::vector<Footprint> during(present.settings.stages);
  MoveForecast forecast;
  for (int stage = 0; stage < present.settings.stages; ++stage) {
    during[stage] = footprint_in_move(present.forecast->stages[stage], next.forecast->stages[stage],
                                      gain_of(stage, handovers, request.model), present.settings);
    forecast.seconds =
        std::max(forecast.seconds, seconds_to_arrive(stage, during[stage], handovers, present));
  }
  forecast.fits = std::ranges::all_of(
      request.limits, [&](const MemoryLimit& limit) { return limit.need(during) <= limit.bytes; });
  return forecast;
}

std::string describe_move(const Blueprint& present, const Blueprint& next) {
  std::map<std::pair<int, int>, std::vector<int>> layers;
  std::size_t count = 0;
  for (int layer = 0; layer < std::ssize(next.stage_of_layer); ++layer) {
    if (present.stage_of_layer[layer] != next.stage_of_layer[layer]) {
      layers[{present.stage_of_layer[layer], next.stage_of_layer[layer]}].push_back(layer);
      ++count;
    }
  }
  constexpr std::size_t most_listed = 3;
  if (layers.empty() || layers.size() > most_listed) {
    return fmt::format("{} layers moved, to the partition [{}]", count,
                       fmt::join(next.plan.partition, ", "));
  }
  std::vector<std::string> parts;
  parts.reserve(layers.size());
  for (const auto& [stages, moved] : layers) {
    parts.push_back(fmt::format("{}{} from stage {} to stage {}", numbered("layer", moved),
                                parts.empty() ? " moved" : "", stages.first, stages.second));
  }
  return fmt::format("{}", fmt::join(parts, ", and "));
}

}  // namespace headrace
