#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/ratings.hpp"
#include "engine/backend.hpp"
#include "engine/blueprint.hpp"
#include "engine/loss_book.hpp"
#include "engine/parameter_set.hpp"
#include "engine/routing.hpp"
#include "engine/step_counter.hpp"
#include "engine/tickets.hpp"
#include "engine/topology.hpp"
#include "gradient/loss_scale.hpp"
#include "gradient/reducer.hpp"
#include "optimizer/optimizer.hpp"
#include "tensor/buffer_pool.hpp"

namespace headrace {

// What this rank has gathered for the open window, besides gradients.
struct WindowTally {
  std::int64_t samples = 0;               // On the first stage.
  std::int64_t tokens = 0;                // Likewise.
  LossBook losses;                        // On the last.
  std::optional<double> expected_weight;  // On the last, from its first backward on.
  bool host_knew_loss_factor = false;
  MetricBook metrics;
};

// All that one rank keeps from run to run. The members refer to each other, so it never moves.
class Stage {
 public:
  static Result<std::unique_ptr<Stage>> make(Blueprint blueprint, Backend backend,
                                             Transport& transport, std::uint32_t context);

  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  [[nodiscard]] const Settings& settings() const { return blueprint.settings; }
  [[nodiscard]] const Placement& placement() const { return blueprint.plan.strategy.placement; }
  [[nodiscard]] int last_stage() const { return placement().stage_of_chunk.back(); }
  [[nodiscard]] bool is_first() const {
    return topology.stage() == placement().stage_of_chunk.front();
  }
  [[nodiscard]] bool is_last() const { return topology.stage() == last_stage(); }

  [[nodiscard]] Group everyone() { return {messenger, topology.everyone, {Purpose::control}}; }

  // Ranks must agree on it before anything that calls adopt_fresh_parameters().
  [[nodiscard]] Terms::value_type reloading_term() const {
    return {"reloading parameters", parameters_are_fresh ? "on" : "off"};
  }

  // This rank's actions in a run. They stay valid until the next call for the same mode.
  Result<std::span<const Action>> actions(Mode mode, int micro_batches);

  // If the host has written the parameters, makes all their copies agree.
  Task<> adopt_fresh_parameters();

  // Makes the master weights follow too. An evaluation leaves them, so that a host can swap other
  // weights in for it, and its own back, at no loss.
  Status refresh_masters();

  // Gives gradients and optimizer state their memory, which a job that only evaluates never needs.
  Status prepare_training();
  Status prepare_optimizer();

  // Frees the blocks that the pools are not lending. On a GPU that waits for all its streams.
  void release_idle_memory() const;

  // What telemetry is told of a run that has ended.
  [[nodiscard]] Findings findings_of(const RunResult& result) const;

  const Blueprint blueprint;
  const Topology topology;
  const std::vector<ChunkRoutes> chunks;
  const std::shared_ptr<Device> device;
  const std::shared_ptr<BufferPool> pool;
  const std::shared_ptr<Carrier> carrier;  // Null on the CPU.
  const std::unique_ptr<Collectives> collectives;
  Messenger messenger;
  const Workspace workspace;
  Tickets tickets;

  ParameterSet parameters;
  bool parameters_are_fresh = true;  // The host wrote them, and their copies may differ.
  bool masters_are_stale = false;
  bool parameters_are_settled = false;  // They have been used, so can no longer be moved.
  std::map<std::string, Tensor, std::less<>> host_buffers;
  GradientStore gradients;
  Reducer reducer;
  std::optional<Optimizer> optimizer;

  std::uint64_t seed;  // The config's, or a checkpoint's.
  StepCounter counter;
  LossScale loss_scale;
  std::atomic<double> loss_factor_read = 1;  // The last that the host asked for.
  WindowTally tally;
  checkpoint::Ratings ratings;
  Telemetry telemetry;

 private:
  struct CachedActions {
    int micro_batches = -1;
    std::vector<Action> actions;
  };

  Stage(Blueprint plan, Topology place, std::vector<ChunkRoutes> routes,
        ParameterSet own_parameters, Backend backend, Transport& transport, std::uint32_t context);

  std::array<CachedActions, 2> cached_actions_;  // By mode.
};

}  // namespace headrace
