#include "pipeline/update_work.hpp"

namespace headrace {
namespace {

// Divides and clips the gradients, which the engine's own optimizers do as they update.
Result<std::vector<UpdateWork::Shard>> prepare_shards(const RunContext& run,
                                                      const OptimizerStep& update) {
  ParameterStore& store = run.state.store;
  std::vector<UpdateWork::Shard> shards;
  const std::span<const OptimizerState::Shard> all = store.optimizer_state()->shards();
  for (std::size_t index = 0; index < all.size(); ++index) {
    const OptimizerState::Shard& shard = all[index];
    if (store.parameters()[shard.segment.parameter].frozen) {
      continue;
    }
    const Buffer gradient = TRY(store.gradients().read(shard.segment));
    run.compute.device->scale(gradient, update.scale);
    shards.push_back({.index = index,
                      .parameter = &store.parameters()[shard.segment.parameter],
                      .offset = shard.segment.offset,
                      .weights = shard.weights,
                      .gradient = Tensor::vector(DType::f32, gradient),
                      .has_gradient = !update.unused[shard.segment.parameter]});
  }
  return shards;
}

}  // namespace

Task<double> run_update(const RunContext& run, Readback& readback, const OptimizerStep& update) {
  const OptimizerSettings& optimizer = run.assignment.settings().optimizer;
  ParameterStore& store = run.state.store;
  if (optimizer.kind != OptimizerKind::host) {
    CO_TRY(apply_update(with_betas(optimizer, update.betas), update, store, *run.compute.device));
    co_return update.rate;
  }
  std::vector<UpdateWork::Shard> shards = CO_TRY(prepare_shards(run, update));
  UpdateWork work(run, readback, std::move(shards), update.rate);
  co_await run.pending.offer(work);
  run.pending.leave_action();
  store.optimizer_state()->store_masters();
  co_return work.applied_rate();
}

}  // namespace headrace
