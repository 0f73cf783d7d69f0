#include "pipeline/chunk_runner.hpp"

#include <algorithm>

#include "pipeline/backward_work.hpp"
#include "pipeline/forward_work.hpp"

namespace headrace {

ChunkRunner::ChunkRunner(const RunContext& run, const ChunkRoutes& routes, RunTotals& totals,
                         Reducer& reducer)
    : run_(run),
      routes_(routes),
      totals_(totals),
      reducer_(reducer),
      interval_(run.assignment.settings().recomputation_interval),
      // A weight half that was put off would hold all that recomputation is meant to free.
      can_split_(interval_ == 0 &&
                 std::ranges::any_of(routes.layers, &LayerRoutes::splits_backward)) {}

Task<ChunkRunner::Forward> ChunkRunner::forward(Bundle inputs, bool backward_is_next) {
  if (idle_.empty()) {
    idle_.push_back(
        std::make_unique<MicroBatchTensors>(routes_, static_cast<int>(in_flight_.size())));
  }
  MicroBatchTensors& tensors = *in_flight_.emplace_back(std::move(idle_.back()));
  idle_.pop_back();
  CO_TRY(tensors.load_activations(std::move(inputs)));

  const std::size_t layers = routes_.layers.size();
  if (!run_.is_training()) {
    tensors.kept_from = layers;
  } else if (interval_ > 0) {
    tensors.kept_from = backward_is_next ? group_of(layers - 1).begin : layers;
  }

  Forward done{.tensors = &tensors};
  for (std::size_t position = 0; position < layers; ++position) {
    ForwardWork work(place(tensors, position), false);
    co_await offer(work);
    done.loss = work.loss();
    if (!work.keeps_state()) {
      tensors.stashes[position].clear();
    }
    const MicroBatchTensors::Range group = group_of(position);
    // An evaluation may be asked for the last layer's outputs, and soon frees them all.
    if (run_.is_training() && !work.keeps_state() && position + 1 == group.end) {
      tensors.forget_interior(group);
    }
  }
  co_return done;
}

Task<Bundle> ChunkRunner::backward(bool split) {
  MicroBatchTensors& tensors = next_backward();
  split = split && can_split_;
  for (std::size_t end = routes_.layers.size(); end > 0;) {
    const MicroBatchTensors::Range group = group_of(end - 1);
    if (group.begin < tensors.kept_from) {
      co_await recompute(tensors, group);
    }
    run_.enter(split ? Phase::backward_input : Phase::backward, routes_.chunk, tensors.micro_batch);
    for (; end > group.begin; --end) {
      const bool defers = split && routes_.layers[end - 1].splits_backward;
      const WorkKind kind = defers ? WorkKind::backward_input : WorkKind::backward;
      co_await run_backward(tensors, end - 1, kind);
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

void ChunkRunner::retire() {
  in_flight_.front()->clear();
  idle_.push_back(std::move(in_flight_.front()));
  in_flight_.pop_front();
}

LayerWork::Place ChunkRunner::place(MicroBatchTensors& tensors, std::size_t position) const {
  return {run_, totals_, tensors, position};
}

MicroBatchTensors::Range ChunkRunner::group_of(std::size_t position) const {
  const std::size_t layers = routes_.layers.size();
  if (interval_ == 0) {
    return {0, layers};
  }
  const std::size_t begin = position - position % interval_;
  return {begin, std::min(begin + interval_, layers)};
}

Task<> ChunkRunner::recompute(MicroBatchTensors& tensors, MicroBatchTensors::Range layers) {
  run_.enter(Phase::recomputation, routes_.chunk, tensors.micro_batch);
  tensors.forget(layers);
  for (std::size_t position = layers.begin; position < layers.end; ++position) {
    ForwardWork work(place(tensors, position), true);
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
