#include "engine/chunk_runner.hpp"

#include <algorithm>

#include "engine/backward_work.hpp"
#include "engine/forward_work.hpp"

namespace headrace {

void RunContext::enter(Phase phase, int chunk, int micro_batch) const {
  if (is_training()) {
    stage.telemetry.timers().enter({phase, chunk, plan.window_offset + micro_batch});
  }
}

ChunkRunner::ChunkRunner(const RunContext& run, const ChunkRoutes& routes)
    : run_(run),
      routes_(routes),
      interval_(run.stage.settings().recomputation_interval),
      // A weight half that was put off would hold all that recomputation is meant to free.
      can_split_(interval_ == 0 &&
                 std::ranges::any_of(routes.layers, &LayerRoutes::splits_backward)) {}

Task<ChunkRunner::Forward> ChunkRunner::forward(Bundle inputs, bool backward_is_next) {
  if (idle_.empty()) {
    idle_.push_back(std::make_unique<Tape>(routes_, static_cast<int>(in_flight_.size())));
  }
  Tape& tape = *in_flight_.emplace_back(std::move(idle_.back()));
  idle_.pop_back();
  co_await tape.load_activations(std::move(inputs));

  const std::size_t layers = routes_.layers.size();
  if (!run_.is_training()) {
    tape.kept_from = layers;
  } else if (interval_ > 0) {
    tape.kept_from = backward_is_next ? group_of(layers - 1).begin : layers;
  }

  Forward done{.tape = &tape};
  for (std::size_t position = 0; position < layers; ++position) {
    ForwardWork work(place(tape, position), false);
    co_await run_.desk.offer(work);
    done.loss = work.loss();
    if (!work.keeps_state()) {
      tape.stashes[position].clear();
    }
    const Tape::Range group = group_of(position);
    // An evaluation may be asked for the last layer's outputs, and soon frees the whole tape.
    if (run_.is_training() && !work.keeps_state() && position + 1 == group.end) {
      tape.forget_interior(group);
    }
  }
  co_return done;
}

Task<Bundle> ChunkRunner::backward(bool split) {
  Tape& tape = next_backward();
  split = split && can_split_;
  for (std::size_t end = routes_.layers.size(); end > 0;) {
    const Tape::Range group = group_of(end - 1);
    if (group.begin < tape.kept_from) {
      co_await recompute(tape, group);
    }
    run_.enter(split ? Phase::backward_input : Phase::backward, routes_.chunk, tape.micro_batch);
    for (; end > group.begin; --end) {
      const bool defers = split && routes_.layers[end - 1].splits_backward;
      const WorkKind kind = defers ? WorkKind::backward_input : WorkKind::backward;
      co_await run_backward(tape, end - 1, kind);
    }
    if (!split) {
      tape.forget(group);
    }
  }
  Bundle gradients = tape.pack_gradients();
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
  Tape& tape = *in_flight_.front();
  run_.enter(Phase::backward_weight, routes_.chunk, tape.micro_batch);
  for (std::size_t position = routes_.layers.size(); position-- > 0;) {
    if (routes_.layers[position].splits_backward) {
      co_await run_backward(tape, position, WorkKind::backward_weight);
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

LayerWork::Place ChunkRunner::place(Tape& tape, std::size_t position) const {
  return {run_.stage, run_.request, run_.plan, run_.metrics, run_.readback, tape, position};
}

Tape::Range ChunkRunner::group_of(std::size_t position) const {
  const std::size_t layers = routes_.layers.size();
  if (interval_ == 0) {
    return {0, layers};
  }
  const std::size_t begin = position - position % interval_;
  return {begin, std::min(begin + interval_, layers)};
}

Task<> ChunkRunner::recompute(Tape& tape, Tape::Range layers) {
  run_.enter(Phase::recomputation, routes_.chunk, tape.micro_batch);
  tape.forget(layers);
  for (std::size_t position = layers.begin; position < layers.end; ++position) {
    ForwardWork work(place(tape, position), true);
    co_await run_.desk.offer(work);
  }
  co_return {};
}

Task<> ChunkRunner::run_backward(Tape& tape, std::size_t position, WorkKind kind) {
  BackwardWork work(place(tape, position), kind);
  co_await run_.desk.offer(work);
  co_await work.pass_gradients_back();
  if (kind != WorkKind::backward_input && tape.micro_batch + 1 == run_.plan.micro_batches) {
    for (const ParameterSet::Use& use : run_.stage.parameters.of_layer(work.layer())) {
      run_.stage.reducer.note_complete(use.parameter);
    }
  }
  co_return {};
}

}  // namespace headrace
