#include "pipeline/chunk_runner.hpp"

#include <algorithm>

#include "pipeline/activation_offload.hpp"
#include "pipeline/backward_work.hpp"
#include "pipeline/forward_work.hpp"

namespace headrace {

ChunkRunner::ChunkRunner(const RunContext& run, const ChunkRoutes& routes, RunTotals& totals,
                         Reducer& reducer, std::optional<Pager>& pager)
    : run_(run),
      routes_(routes),
      totals_(totals),
      reducer_(reducer),
      pager_(pager),
      groups_(group_layers(run.assignment.blueprint(), routes)),
      offloads_(run.is_training() && run.assignment.settings().offload.activations),
      // A weight half that was put off would hold all that recomputation is meant to free.
      can_split_(run.assignment.settings().allows_split_backward() &&
                 std::ranges::none_of(groups_, &LayerGroup::is_recomputed) &&
                 std::ranges::any_of(routes.layers, &LayerRoutes::splits_backward)) {}

std::vector<ChunkRunner::LayerGroup> ChunkRunner::group_layers(const Blueprint& blueprint,
                                                               const ChunkRoutes& routes) {
  const std::size_t interval = blueprint.settings.recomputation_interval;
  std::vector<LayerGroup> groups;
  for (std::size_t position = 0; position < routes.layers.size(); ++position) {
    const bool is_recomputed =
        interval > 0 || blueprint.is_recomputed[routes.layers[position].layer];
    const bool stands_apart = position == 0 || is_recomputed || groups.back().is_recomputed ||
                              blueprint.settings.offload.activations;
    if (interval > 0 ? position % interval == 0 : stands_apart) {
      groups.push_back({{position, position}, is_recomputed});
    }
    ++groups.back().end;
  }
  return groups;
}

Task<ChunkRunner::Forward> ChunkRunner::forward(Bundle inputs, bool backward_is_next) {
  if (idle_.empty()) {
    idle_.push_back(
        std::make_unique<MicroBatchTensors>(routes_, static_cast<int>(in_flight_.size())));
  }
  MicroBatchTensors& tensors = *in_flight_.emplace_back(std::move(idle_.back()));
  idle_.pop_back();
  CO_TRY(tensors.load_activations(std::move(inputs)));

  tensors.backward_came_next = backward_is_next;

  Forward done{.tensors = &tensors};
  for (const LayerGroup& group : groups_) {
    const bool keeps_state = run_.is_training() && is_kept(group, backward_is_next);
    for (std::size_t position = group.begin; position < group.end; ++position) {
      ForwardWork work(place(tensors, position), false, keeps_state);
      co_await offer(work);
      done.loss = work.loss();
      if (!keeps_state) {
        tensors.stashes[position].clear();
      }
    }
    // An evaluation may be asked for the last layer's outputs, and soon frees them all.
    if (run_.is_training() && !keeps_state) {
      tensors.forget_interior(group);
    }
    const bool is_needed_next = backward_is_next && &group == &groups_.back();
    if (offloads_ && !is_needed_next) {
      co_await offload(tensors, group);
    }
  }
  co_return done;
}

Task<Bundle> ChunkRunner::backward(bool split) {
  MicroBatchTensors& tensors = next_backward();
  split = split && can_split_;
  for (std::size_t index = groups_.size(); index-- > 0;) {
    const LayerGroup& group = groups_[index];
    if (offloads_) {
      co_await restore(tensors, index);
    }
    if (!is_kept(group, tensors.backward_came_next)) {
      co_await recompute(tensors, group);
    }
    run_.enter(split ? Phase::backward_input : Phase::backward, routes_.chunk, tensors.micro_batch);
    for (std::size_t position = group.end; position-- > group.begin;) {
      const bool defers = split && routes_.layers[position].splits_backward;
      const WorkKind kind = defers ? WorkKind::backward_input : WorkKind::backward;
      co_await run_backward(tensors, position, kind);
    }
    if (!split) {
      tensors.forget(group);
    }
  }
  Bundle gradients = tensors.pack_gradients();
  if (split) {
    ++awaiting_weights_;
  } else {
    retire();
  }
  co_return std::move(gradients);
}

Task<> ChunkRunner::backward_weights() {
  if (!can_split_) {
    co_return {};
  }
  MicroBatchTensors& tensors = *in_flight_.front();
  run_.enter(Phase::backward_weight, routes_.chunk, tensors.micro_batch);
  for (std::size_t position = routes_.layers.size(); position-- > 0;) {
    if (routes_.layers[position].splits_backward) {
      co_await run_backward(tensors, position, WorkKind::backward_weight);
    }
  }
  --awaiting_weights_;
  retire();
  co_return {};
}

void ChunkRunner::list_items(ActionKind kind, bool is_back_to_back,
                             std::vector<Pager::Item>& items) const {
  const auto add_forwards = [&](MicroBatchTensors::Range layers) {
    for (std::size_t position = layers.begin; position < layers.end; ++position) {
      items.push_back({.layer = routes_.layers[position].layer});
    }
  };
  if (kind == ActionKind::forward) {
    return add_forwards({0, routes_.layers.size()});
  }
  const bool is_weight_half = kind == ActionKind::backward_weight;
  for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
    if (!is_weight_half && !is_kept(*group, is_back_to_back)) {
      add_forwards(*group);
    }
    for (std::size_t position = group->end; position-- > group->begin;) {
      if (!is_weight_half || (can_split_ && routes_.layers[position].splits_backward)) {
        items.push_back({.layer = routes_.layers[position].layer, .is_backward = true});
      }
    }
  }
}

void ChunkRunner::retire() {
  in_flight_.front()->clear();
  idle_.push_back(std::move(in_flight_.front()));
  in_flight_.pop_front();
}

LayerWork::Place ChunkRunner::place(MicroBatchTensors& tensors, std::size_t position) const {
  return {run_, totals_, tensors, position};
}

// Waiting for the group before keeps the device from running far ahead of the copies.
Task<> ChunkRunner::offload(MicroBatchTensors& tensors, const LayerGroup& group) const {
  Offloader::Wait earlier = run_.compute.offloader->so_far();
  CO_TRY(offload_activations(run_.compute, tensors, group));
  co_await earlier;
  co_return {};
}

// The group before this one comes while this one is computed.
Task<> ChunkRunner::restore(MicroBatchTensors& tensors, std::size_t group) const {
  CO_TRY(restore_activations(run_.compute, tensors, groups_[group]));
  Offloader::Wait arrival = run_.compute.offloader->so_far();
  if (group > 0) {
    CO_TRY(restore_activations(run_.compute, tensors, groups_[group - 1]));
  }
  co_await arrival;
  co_return {};
}

Task<> ChunkRunner::recompute(MicroBatchTensors& tensors, MicroBatchTensors::Range layers) {
  run_.enter(Phase::recomputation, routes_.chunk, tensors.micro_batch);
  tensors.forget(layers);
  for (std::size_t position = layers.begin; position < layers.end; ++position) {
    ForwardWork work(place(tensors, position), true, true);
    co_await offer(work);
  }
  co_return {};
}

Task<> ChunkRunner::run_backward(MicroBatchTensors& tensors, std::size_t position, WorkKind kind) {
  BackwardWork work(place(tensors, position), kind);
  co_await offer(work);
  CO_TRY(work.pass_gradients_back());
  if (kind != WorkKind::backward_input && tensors.micro_batch + 1 == run_.plan.micro_batches) {
    for (const Weights::Use& use : run_.state.store.weights().of_layer(work.layer())) {
      reducer_.note_complete(use.parameter);
    }
  }
  co_return {};
}

}  // namespace headrace
