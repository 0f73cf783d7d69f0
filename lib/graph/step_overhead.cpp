#include "graph/step_overhead.hpp"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

// In bytes a second.
struct Rates {
  double memory = 0;
  double link = 0;  // Between ranks.
  double bus = 20e9;
  double disk = 1.5e9;

  // Of an offload to a store.
  [[nodiscard]] double seconds_to_move(double bytes, Store store) const {
    return store == Store::device ? 0 : bytes / (store == Store::host ? bus : disk);
  }
};

Rates rates_of(const MemoryModel& model, int threads) {
  if (model.is_gpu) {
    return {.memory = 1.5e12, .link = 50e9};
  }
  // Threads share the memory's channels.
  return {.memory = 20e9 * std::sqrt(threads), .link = 4e9};
}

double overhead_of(const MemoryModel& model, const StageParameters& own, double work,
                   const Rates& rates) {
  constexpr double f32_bytes = sizeof(float);
  const double replicas = model.replicas;
  const double others = (replicas - 1) / replicas;
  const double runs = model.micro_batches;
  const double updated_share = model.zero_stage >= 1 ? 1 / replicas : 1;
  const double gradients = f32_bytes * own.gradient;
  const double dense = f32_bytes * own.dense;
  const double state = (model.moment_bytes * own.trained + f32_bytes * own.narrow) * updated_share;

  // The norm and the update read the gradients, the update reads and writes the rest, and then the
  // gradients are cleared.
  const double touched = 4 * f32_bytes * own.trained * updated_share + 2 * state + gradients;
  const double update =
      std::max(touched / rates.memory, rates.seconds_to_move(2 * state, model.optimizer_store));

  // Each micro-batch's forward and backward fetch paged weights.
  const double fetched = 2 * runs * own.bytes;
  const double shared = model.shards_parameters() ? fetched + runs * dense : 2 * dense;
  const double sent = others * shared + f32_bytes * own.remote;
  const double loading = rates.seconds_to_move(fetched / (model.shards_parameters() ? replicas : 1),
                                               model.parameter_store);
  return update + sent / rates.link + std::max(loading - work, 0.0);
}

}  // namespace

double step_overhead(const MemoryModel& model, const Plan& plan, int threads) {
  double seconds = 0;
  for (const auto& chunks : spans_by_stage(plan.strategy.placement, plan.partition)) {
    seconds = std::max(seconds, overhead_of(model, parameters_of(model, chunks),
                                            plan.simulation.mean_work, rates_of(model, threads)));
  }
  return seconds;
}

}  // namespace headrace
