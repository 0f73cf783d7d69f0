#include "engine/stage.hpp"

#include "collective/host/ordered_collectives.hpp"
#include "schedule/checker.hpp"
#include "tensor/host_memory.hpp"

namespace headrace {
namespace {

std::shared_ptr<Allocator> cpu_pool_for(const Device& device, std::shared_ptr<Allocator> own_pool) {
  if (device.place().device_type == kDLCPU) {
    return own_pool;
  }
  return std::make_shared<BufferPool>(std::make_shared<HostMemory>());
}

}  // namespace

Result<std::unique_ptr<Stage>> Stage::make(Blueprint blueprint, Backend backend,
                                           Transport& transport, std::uint32_t context) {
  Topology topology(blueprint.settings.stages, blueprint.settings.replicas, transport.rank());
  std::vector<ChunkRoutes> routes = TRY(route_tensors(blueprint.graph, blueprint.plan.partition));
  ParameterSet parameters = TRY(ParameterSet::make(blueprint, topology, *backend.device));
  return std::unique_ptr<Stage>(new Stage(std::move(blueprint), std::move(topology),
                                          std::move(routes), std::move(parameters),
                                          std::move(backend), transport, context));
}

Stage::Stage(Blueprint plan, Topology place, std::vector<ChunkRoutes> routes,
             ParameterSet own_parameters, Backend backend, Transport& transport,
             std::uint32_t context)
    : blueprint(std::move(plan)),
      topology(std::move(place)),
      chunks(std::move(routes)),
      device(std::move(backend.device)),
      pool(std::make_shared<BufferPool>(device)),
      carrier(std::move(backend.carrier)),
      collectives(backend.collectives ? std::move(backend.collectives)
                                      : std::make_unique<OrderedCollectives>(*device, *pool)),
      messenger(transport, carrier ? *carrier : transport, context),
      workspace{*device, pool, cpu_pool_for(*device, pool), messenger, *collectives},
      parameters(std::move(own_parameters)),
      gradients(parameters.all(), *device, *pool),
      reducer(workspace, parameters.all(), gradients, topology.replicas, settings()),
      seed(settings().seed),
      counter(settings().accumulation_steps, settings().replicas),
      loss_scale(settings().loss_scale),
      telemetry(settings(), messenger, topology.everyone, *device) {}

Result<std::span<const Action>> Stage::actions(Mode mode, int micro_batches) {
  CachedActions& cached = cached_actions_[static_cast<std::size_t>(mode)];
  if (cached.micro_batches != micro_batches) {
    Schedule schedule = generate(blueprint.plan.strategy, mode, micro_batches);
    TRY(check(schedule).within("the schedule is unsound"));
    cached = {micro_batches, std::move(schedule.actions[topology.stage()])};
  }
  return cached.actions;
}

Task<> Stage::adopt_fresh_parameters() {
  parameters_are_settled = true;
  if (std::exchange(parameters_are_fresh, false)) {
    co_await parameters.copy_from_first_holders(messenger, topology.replicas);
    masters_are_stale = optimizer.has_value();
  }
  co_return {};
}

Status Stage::refresh_masters() {
  return std::exchange(masters_are_stale, false) ? optimizer->reload_masters() : Status();
}

Status Stage::prepare_training() {
  TRY(gradients.prepare());
  TRY(refresh_masters());
  return prepare_optimizer();
}

Status Stage::prepare_optimizer() {
  parameters_are_settled = true;
  if (!optimizer) {
    optimizer = TRY(Optimizer::make(settings().optimizer, parameters.all(),
                                    reducer.segments_to_update(), *device));
  }
  return {};
}

void Stage::release_idle_memory() const {
  pool->release_idle();
  device->release_idle_memory();
  if (carrier) {
    carrier->release_idle_memory();
  }
}

Findings Stage::findings_of(const RunResult& result) const {
  const History& history = counter.history();
  return {.reached = {.steps = history.steps, .samples = history.samples},
          .skipped_steps = history.steps - history.updates,
          .loss = result.loss,
          .metrics = result.metrics};
}

}  // namespace headrace
