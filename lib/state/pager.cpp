#include "state/pager.hpp"

namespace headrace {
namespace {

std::vector<Pager::Item> with_parameters(std::vector<Pager::Item> items, const Weights& weights) {
  std::erase_if(items, [&](const auto& item) { return weights.of_layer(item.layer).empty(); });
  return items;
}

PagingPlan plan_paging(std::span<const Pager::Item> items, int lead, const Assignment& assignment) {
  std::vector<int> layers(items.size());
  std::ranges::transform(items, layers.begin(), &Pager::Item::layer);
  std::vector<std::int64_t> sizes;
  for (const Graph::Layer& layer : assignment.graph().layers()) {
    sizes.push_back(0);
    for (const Graph::Use& use : layer.uses) {
      sizes.back() += assignment.graph().weights()[use.weight].layout.elements();
    }
  }
  return {std::move(layers), std::move(sizes), lead, assignment.settings()};
}

// Adds a parameter's whole tensor to the operands of as few collectives as messages allow.
void add_operand(std::vector<Shards>& operands, std::size_t index, const Parameter& parameter,
                 const Tensor& whole) {
  if (index % Message::max_payloads == 0) {
    operands.emplace_back(parameter.shards.size());
  }
  for (std::size_t replica = 0; replica < parameter.shards.size(); ++replica) {
    if (const Segment& shard = parameter.shards[replica]; shard.length > 0) {
      operands.back()[replica].push_back(whole.slice(shard.offset, shard.length));
    }
  }
}

}  // namespace

Pager::Pager(ParameterStore& store, const DeviceContext& compute, Connections& connections,
             const Assignment& assignment, std::vector<Item> items)
    : store_(store),
      compute_(compute),
      collectives_(assignment.stages().size() == 1 ? connections.collectives()
                                                   : connections.collectives_beside_transfers()),
      gathering_(
          connections.group(assignment.replicas(), Route{Purpose::parameters}.between_devices())),
      reducing_(
          connections.group(assignment.replicas(), Route{Purpose::reduction}.between_devices())),
      is_sharded_(assignment.settings().shards_parameters()),
      is_offloaded_(assignment.settings().offload.parameters.is_on()),
      items_(with_parameters(std::move(items), store.weights())),
      // A shard must be back from its offload before it can be sent.
      lead_(is_sharded_ && is_offloaded_ ? 2 : 1),
      plan_(plan_paging(items_, lead_, assignment)) {}

Task<> Pager::run() {
  constexpr const char* own_work = "this rank's work";
  std::vector<Gradient> unreduced;
  for (std::size_t item = 0; item < items_.size(); ++item) {
    co_await make_ready(item);
    co_await Until(own_work, [&] { return acquired_ > item; });
    co_await transfer_beside(item, unreduced);
    // Joining any sooner would make a GPU's work on the item wait for those transfers.
    co_await Until(own_work, [&] { return released_ > item; });
    CO_TRY(add_to_shards(unreduced));
    unreduced = std::exchange(latest_gradients_, {});
    plan_.finish(item);
    forget_dropped();
  }
  co_await transfer_beside(items_.size(), unreduced);
  CO_TRY(add_to_shards(unreduced));
  is_finished_ = true;
  co_return {};
}

bool Pager::is_ready(int layer) const { return uses_of(layer).empty() || ready_ > acquired_; }

Status Pager::acquire(int layer) {
  const std::span<const Weights::Use> uses = uses_of(layer);
  if (uses.empty()) {
    return {};
  }
  if (items_[acquired_].layer != layer) {
    return fail(Code::internal, "layer {} is due, but layer {} was gathered", layer,
                items_[acquired_].layer);
  }
  for (std::size_t index = 0; index < uses.size(); ++index) {
    const auto [parameter, use] = uses[index];
    const Tensor& weights = live_.at(layer).weights[index];
    store_.weights().show(parameter, weights.buffer);
    Accumulator& sum = store_.gradients().of_use(parameter, use);
    if (items_[acquired_].is_backward && sum.shard) {
      sum.dense = TRY(store_.allocate_paged(weights.layout.with_dtype(DType::f32))
                          .within("a layer's gradients"));
      compute_.device->zero(sum.dense->buffer);
    }
  }
  ++acquired_;
  return {};
}

void Pager::release(int layer) {
  for (const Weights::Use& use : uses_of(layer)) {
    store_.weights().show(use.parameter, {});
    Accumulator& sum = store_.gradients().of_use(use.parameter, use.use);
    if (sum.shard && sum.dense) {
      latest_gradients_.push_back({use, *std::exchange(sum.dense, std::nullopt)});
    }
  }
  released_ = acquired_;
}

// There is something to do only for the first items, or where the limit leaves no room ahead.
Task<> Pager::make_ready(std::size_t item) {
  const int layer = items_[item].layer;
  CO_TRY(load(item, true));
  if (!live_.at(layer).is_whole) {
    co_await compute_.offloader->so_far();
    std::vector<Task<>> operations;
    gather(layer, operations);
    co_await complete(std::move(operations));
    CO_TRY(collectives_.join());
  }
  ready_ = item + 1;
  co_return {};
}

Task<> Pager::transfer_beside(std::size_t item, std::span<const Gradient> gradients) {
  std::vector<Task<>> operations;
  // Shards on the device can be sent at once. Offloaded ones arrive in this turn, to go in the
  // next.
  if (!is_offloaded_) {
    CO_TRY(load_ahead_of(item));
  }
  if (item + 1 < items_.size() && live_.contains(items_[item + 1].layer)) {
    gather(items_[item + 1].layer, operations);
  }
  reduce(gradients, operations);
  if (is_offloaded_) {
    CO_TRY(load_ahead_of(item));
  }
  co_await complete(std::move(operations));
  co_await compute_.offloader->so_far();
  co_return {};
}

Task<> Pager::complete(std::vector<Task<>> operations) {
  if (!collectives_.rules().one_order) {
    co_await AllOf(std::move(operations));
    co_return {};
  }
  for (Task<>& operation : operations) {
    co_await operation;
  }
  co_return {};
}

// Starts to bring this replica's shards into room for the whole weights.
Status Pager::load(std::size_t item, bool is_due) {
  const int layer = items_[item].layer;
  plan_.admit(item, is_due);
  forget_dropped();
  if (!plan_.is_live(layer) || live_.contains(layer)) {
    return {};
  }
  std::vector<Tensor>& weights = live_[layer].weights;
  for (const Weights::Use& use : uses_of(layer)) {
    const Parameter& parameter = store_.parameters()[use.parameter];
    const Segment& held = parameter.held;
    weights.push_back(
        TRY(store_.allocate_paged(parameter.values.layout).within("a layer's weights")));
    TRY(compute_.offloader->read(weights.back().slice(held.offset, held.length).buffer,
                                 parameter.stored(held)));
  }
  return {};
}

Status Pager::load_ahead_of(std::size_t item) {
  for (std::size_t next = item + 1; next <= item + lead_ && next < items_.size(); ++next) {
    TRY(load(next, false));
    if (!live_.contains(items_[next].layer)) {
      break;
    }
  }
  return {};
}

void Pager::forget_dropped() {
  std::erase_if(live_, [this](const auto& live) { return !plan_.is_live(live.first); });
}

void Pager::gather(int layer, std::vector<Task<>>& operations) {
  LiveLayer& live = live_.at(layer);
  if (std::exchange(live.is_whole, true) || !is_sharded_) {
    return;
  }
  std::vector<Shards> operands;
  for (std::size_t index = 0; index < live.weights.size(); ++index) {
    add_operand(operands, index, store_.parameters()[uses_of(layer)[index].parameter],
                live.weights[index]);
  }
  for (Shards& shards : operands) {
    operations.push_back(collectives_.all_gather(gathering_, std::move(shards)));
  }
}

void Pager::reduce(std::span<const Gradient> gradients, std::vector<Task<>>& operations) {
  std::vector<Shards> operands;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    add_operand(operands, index, store_.parameters()[gradients[index].use.parameter],
                gradients[index].values);
  }
  for (Shards& shards : operands) {
    operations.push_back(collectives_.reduce_scatter(reducing_, std::move(shards)));
  }
}

Status Pager::add_to_shards(std::span<const Gradient> gradients) {
  TRY(collectives_.join());
  for (const auto& [use, values] : gradients) {
    const Segment& held = store_.parameters()[use.parameter].held;
    if (held.length > 0) {
      compute_.device->add(*store_.gradients().of_use(use.parameter, use.use).shard,
                           values.slice(held.offset, held.length));
    }
  }
  return {};
}

}  // namespace headrace
