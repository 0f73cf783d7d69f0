#include "pipeline/update_work.hpp"

namespace headrace {
namespace {

// The shards of each item. Every replica has an item for a parameter, even without a shard of it.
std::vector<ShardStream::Batch> plan_items(const Settings& settings, ParameterStore& store) {
  const std::span<const OptimizerState::Shard> shards = store.optimizer_state()->shards();
  std::vector<ShardStream::Batch> items(1);
  bool is_first = true;
  std::size_t next = 0;
  for (int parameter = 0; parameter < std::ssize(store.parameters()); ++parameter) {
    const bool is_trained = !store.parameters()[parameter].frozen;
    if (is_trained && settings.updates_in_parts() && !std::exchange(is_first, false)) {
      items.emplace_back();
    }
    for (; next < shards.size() && shards[next].segment.parameter == parameter; ++next) {
      if (is_trained) {
        items.back().push_back({.index = next, .segment = shards[next].segment});
      }
    }
  }
  return items;
}

// Divides and clips the gradients, which the engine's own optimizers do as they update.
Result<std::vector<UpdateWork::Shard>> add_gradients(const RunContext& run,
                                                     const OptimizerStep& update,
                                                     std::span<StagedShard> all) {
  ParameterStore& store = run.state.store;
  std::vector<UpdateWork::Shard> shards;
  for (StagedShard& staged : all) {
    const Buffer gradient = TRY(store.gradients().read(staged.segment));
    run.compute.device->scale(gradient, update.scale);
    shards.push_back({.staged = &staged,
                      .parameter = &store.parameters()[staged.segment.parameter],
                      .gradient = Tensor::vector(DType::f32, gradient),
                      .has_gradient = !update.unused[staged.segment.parameter]});
  }
  return shards;
}

}  // namespace

Result<const Tensor*> UpdateWork::state(int index, std::string_view name, DType dtype) {
  StagedShard& staged = *TRY(shard(index))->staged;
  const StoredTensor* stored = TRY(optimizer_.state(staged.index, name, dtype));
  if (const auto known = staged.state.find(name); known != staged.state.end()) {
    return &known->second;
  }
  // It is new, so there is nothing to read but zeros.
  Tensor values = TRY(Offloader::room_for(*stored, *compute_.pool));
  compute_.device->zero(values.buffer);
  return &staged.state.emplace(name, std::move(values)).first->second;
}

Task<double> run_update(const RunContext& run, Readback& readback, const OptimizerStep& update) {
  const Settings& settings = run.assignment.settings();
  ParameterStore& store = run.state.store;
  if (settings.optimizer.kind != OptimizerKind::host) {
    co_await apply_update(settings, update, store, run.compute);
    co_return update.rate;
  }
  double applied_rate = update.rate;
  ShardStream stream(*store.optimizer_state(), run.compute, plan_items(settings, store));
  for (UpdateWork::Part part{0, static_cast<int>(stream.size())}; part.index < part.count;
       ++part.index) {
    const std::span<StagedShard> all = co_await stream.take();
    std::vector<UpdateWork::Shard> shards = CO_TRY(add_gradients(run, update, all));
    UpdateWork work(run, readback, std::move(shards), part, update.rate);
    co_await run.pending.offer(work);
    run.pending.leave_action();
    applied_rate = work.reported_rate().value_or(applied_rate);
    for (const StagedShard& staged : all) {
      if (staged.narrow) {
        run.compute.device->convert(*staged.narrow, staged.weights);
      }
    }
    CO_TRY(stream.give_back());
  }
  co_await stream.finish();
  co_return applied_rate;
}

}  // namespace headrace
