// Seeded pipelines, and what every strategy must satisfy.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <random>

#include "schedule/checker.hpp"
#include "schedule/partition.hpp"
#include "schedule/planner.hpp"
#include "support/testing.hpp"

namespace headrace::testing {

// The standard distributions differ between libraries; this does not.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(engine_() % static_cast<unsigned>(most - least + 1));
  }

  // Now and then 0, which is what makes ties.
  double cost() { return between(0, 5) == 0 ? 0 : between(1, 1000) / 7.0; }

  std::vector<LayerCost> layers(int count) {
    std::vector<LayerCost> costs(count);
    for (LayerCost& layer : costs) {
      layer = {cost(), cost(), cost(), cost(), cost()};
    }
    return costs;
  }

  // Every stage has a chunk, and the other chunks go anywhere.
  Placement placement(int stages, int extra_chunks) {
    Placement made = Placement::looped(stages, 1);
    for (int extra = 0; extra < extra_chunks; ++extra) {
      const int place = between(1, made.chunks());
      made.stage_of_chunk.insert(made.stage_of_chunk.begin() + place, between(0, stages - 1));
    }
    return made;
  }

 private:
  std::mt19937 engine_;
};

inline void require_sound(const Strategy& strategy, int micro_batches) {
  for (const Mode mode : {Mode::training, Mode::evaluation}) {
    const Status status = check(generate(strategy, mode, micro_batches));
    if (!status.ok()) {
      FAIL("with " << micro_batches << " micro-batches: " << status.error().message);
    }
  }
}

inline double peak_of(const Strategy& strategy, const Costs& costs, int micro_batches) {
  return simulate(strategy.placement, strategy.orders(micro_batches), costs).peak_activations;
}

inline PlanRequest equal_stages(const std::string& schedule, int stages, int micro_batches,
                                const LayerCost& cost = {1, 1, 1}, double latency = 0) {
  return {.stages = stages,
          .micro_batches = micro_batches,
          .latency = latency,
          .schedule = schedule,
          .stage_cost = cost};
}

inline Simulation simulation_of(const PlanRequest& request) {
  return unwrap(make_plan(request)).simulation;
}

inline double least_by_brute_force(int layers, int chunks,
                                   const std::function<double(const Partition&)>& measure) {
  std::vector<char> is_cut(layers - 1);
  std::fill_n(is_cut.begin(), chunks - 1, 1);
  double least = std::numeric_limits<double>::infinity();
  do {
    Partition partition = {1};
    for (const char cut : is_cut) {
      partition.resize(partition.size() + cut);
      ++partition.back();
    }
    least = std::min(least, measure(partition));
  } while (std::ranges::prev_permutation(is_cut).found);
  return least;
}

// Equal but for rounding.
inline Approx about(double value) { return Approx(value).epsilon(1e-9).margin(1e-9); }

inline void require_best_partition(const PlanRequest& request) {
  const Plan plan = unwrap(make_plan(request));
  const auto step_time = [&](const Partition& partition) {
    PlanRequest fixed = request;
    fixed.partition = partition;
    return simulation_of(fixed).step_time;
  };
  const auto layers = static_cast<int>(request.layers.size());
  const int chunks = plan.strategy.placement.chunks();
  REQUIRE(plan.simulation.step_time == about(least_by_brute_force(layers, chunks, step_time)));
}

}  // namespace headrace::testing
