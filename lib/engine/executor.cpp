#include "engine/executor.hpp"

#include "engine/boundary.hpp"
#include "tensor/host_memory.hpp"

namespace headrace {
namespace {

// Whether the first of the actions that follow a forward is its own backward.
bool is_backward_of(const Action& forward, std::span<const Action> following) {
  if (following.empty()) {
    return false;
  }
  const Action& next = following.front();
  return (next.kind == ActionKind::backward || next.kind == ActionKind::backward_input) &&
         next.chunk == forward.chunk && next.micro_batch == forward.micro_batch;
}

// How many of an evaluation's sends on one cut may be unfinished while the next is computed. Stages
// of one chunk cannot wait for each other in a circle, so they hold no more than overlap needs.
std::size_t sends_in_flight(const Placement& placement) {
  return placement.chunks() == placement.stages ? 1 : Link::lookahead;
}

}  // namespace

Executor::Executor(Stage& stage, Desk& desk, const RunRequest& request, const RunPlan& plan,
                   Queue::Reader* queue, RunResult& result)
    : stage_(stage),
      request_(request),
      plan_(plan),
      queue_(queue),
      result_(result),
      readback_(*stage.device, *stage.pool),
      run_{stage,
           desk,
           request,
           plan,
           plan.mode == Mode::training ? stage.tally.metrics : evaluation_metrics_,
           readback_} {
  for (int chunk = 0; chunk < stage.placement().chunks(); ++chunk) {
    if (stage.placement().stage_of_chunk[chunk] == stage.topology.stage()) {
      chunks_.try_emplace(chunk, run_, stage.chunks[chunk]);
      open_links(chunk);
    }
  }
}

void Executor::open_links(int chunk) {
  const Placement& placement = stage_.placement();
  const auto open_cut = [&](int cut, int neighbour) {
    const int peer = stage_.topology.pipeline.ranks[placement.stage_of_chunk[neighbour]];
    const auto lane = static_cast<std::uint32_t>(cut);
    activations_.try_emplace(cut, stage_.messenger, stage_.pool, peer,
                             Route{Purpose::activations, lane}.between_devices());
    gradients_.try_emplace(cut, stage_.messenger, stage_.pool, peer,
                           Route{Purpose::activation_gradients, lane}.between_devices());
  };
  if (chunk > 0) {
    open_cut(chunk, chunk - 1);
  }
  if (!is_last(chunk)) {
    open_cut(chunk + 1, chunk + 1);
  }
  if (placement.is_cut_before(chunk)) {
    activations_.at(chunk).expect(plan_.micro_batches);
  }
  if (placement.is_cut_after(chunk) && run_.is_training()) {
    gradients_.at(chunk + 1).expect(plan_.micro_batches);
  }
}

Task<> Executor::run() {
  const std::span<const Action> actions = co_await stage_.actions(plan_.mode, plan_.micro_batches);
  std::vector<Task<>> tasks;
  tasks.push_back(perform(actions));
  if (run_.is_training()) {
    co_await stage_.prepare_training();
    tasks.push_back(stage_.reducer.start(plan_.closes_window));
  }
  co_await AllOf(std::move(tasks));
  co_await readback_.settle();
  if (!run_.is_training()) {
    co_await end_evaluation();
  }
  co_return co_await await_sends();
}

Task<> Executor::perform(std::span<const Action> actions) {
  for (std::size_t index = 0; index < actions.size(); ++index) {
    const Action& action = actions[index];
    const int chunk = action.chunk;
    switch (action.kind) {
      case ActionKind::receive_activation:
        co_await receive(activations_.at(chunk), action, Phase::pipe_recv_input, Phase::idle_input);
        break;
      case ActionKind::forward:
        co_await forward(action, is_backward_of(action, actions.subspan(index + 1)));
        break;
      case ActionKind::send_activation:
        co_await send(activations_.at(chunk + 1), action, Phase::pipe_send_output);
        break;
      case ActionKind::receive_gradient:
        co_await receive(gradients_.at(chunk + 1), action, Phase::pipe_recv_grad, Phase::idle_grad);
        break;
      case ActionKind::backward:
      case ActionKind::backward_input: co_await backward(action); break;
      case ActionKind::backward_weight: co_await chunks_.at(chunk).backward_weights(); break;
      case ActionKind::send_gradient:
        co_await send(gradients_.at(chunk), action, Phase::pipe_send_grad);
        break;
      case ActionKind::reduce: co_await reduce(); break;
      case ActionKind::update:
        if (plan_.closes_window) {
          co_await close_window(stage_, run_.desk, readback_, request_, plan_, result_);
        }
        break;
    }
  }
  co_return {};
}

Task<> Executor::receive(Link& link, const Action& action, Phase transfer, Phase idle) {
  run_.enter(transfer, action.chunk, action.micro_batch);
  const Nanoseconds sent_at = co_await link.receive(action.micro_batch);
  if (run_.is_training()) {
    stage_.telemetry.timers().note_sent_at(sent_at, idle);
  }
  co_return {};
}

Task<> Executor::send(Link& link, const Action& action, Phase transfer) {
  run_.enter(transfer, action.chunk, action.micro_batch);
  co_await link.send(stage_.telemetry.timers().shared_time());
  if (!run_.is_training()) {
    // No gradient comes back to hold this stage in step with the next.
    co_await link.await_sends(sends_in_flight(stage_.placement()));
  }
  co_return {};
}

Task<> Executor::forward(const Action& action, bool backward_is_next) {
  const int chunk = action.chunk;
  Bundle inputs;
  if (chunk == 0) {
    run_.enter(Phase::batch_input, chunk, action.micro_batch);
    inputs = co_await take_from_queue(action.micro_batch);
  } else {
    inputs = activations_.at(chunk).pop();
  }

  run_.enter(Phase::forward, chunk, action.micro_batch);
  ChunkRunner& runner = chunks_.at(chunk);
  const ChunkRunner::Forward done = co_await runner.forward(std::move(inputs), backward_is_next);
  if (!is_last(chunk)) {
    activations_.at(chunk + 1).push(done.tape->pack_activations());
  }
  if (is_last(chunk) && request_.wants_loss) {
    co_await record_loss(*done.tape, *done.loss);
  }
  if (is_last(chunk) && request_.keeps_outputs) {
    co_await keep_outputs(*done.tape);
  }
  if (!run_.is_training()) {
    runner.retire();
  }
  if (readback_.is_full()) {
    co_await readback_.settle();
  }
  co_return {};
}

Task<> Executor::backward(const Action& action) {
  const int chunk = action.chunk;
  ChunkRunner& runner = chunks_.at(chunk);
  Tape& tape = runner.next_backward();
  if (is_last(chunk)) {
    co_await settle_expected_weight();
    tape.loss_factor = stage_.loss_scale.value() / *stage_.tally.expected_weight;
  } else {
    co_await tape.load_gradients(gradients_.at(chunk + 1).pop());
  }
  Bundle gradients = co_await runner.backward(action.kind == ActionKind::backward_input);
  if (chunk > 0) {
    gradients_.at(chunk).push(std::move(gradients));
  }
  co_return {};
}

Task<> Executor::reduce() {
  if (stage_.is_last()) {
    // A replica with no micro-batches has had no backward in which to do this.
    co_await settle_expected_weight();
  }
  if (stage_.collectives->rules().one_order) {
    co_await await_sends();
  }
  stage_.reducer.note_all_complete();
  if (plan_.closes_window) {
    co_await stage_.telemetry.await_other_ranks();
  }
  run_.enter(Phase::backward_allreduce);
  co_await Until("gradients to be reduced", [this] { return stage_.reducer.is_finished(); });
  co_return {};
}

Task<> Executor::end_evaluation() {
  if (request_.wants_loss) {
    co_await evaluation_losses_.publish(stage_.messenger, stage_.topology, stage_.last_stage(),
                                        request_.broadcasts_loss, result_);
  }
  // Without the broadcast no stage may wait for another, so each has only its own metrics.
  const Topology& topology = stage_.topology;
  const Group audience(stage_.messenger,
                       request_.broadcasts_loss ? topology.everyone : topology.replicas,
                       {Purpose::control});
  NamedSums own;
  evaluation_metrics_.write_to(own);
  const NamedSums all = co_await audience.all_reduce(std::move(own));
  result_.metrics = co_await MetricBook::read_from(all);
  result_.report = stage_.telemetry.end_evaluation(stage_.findings_of(result_));
  co_return {};
}

// A rank may leave as soon as its run is done, so by then its messages must be safely away.
Task<> Executor::await_sends() {
  run_.enter(Phase::pipe_send_output);
  for (auto& [cut, link] : activations_) {
    co_await link.await_sends(0);
  }
  run_.enter(Phase::pipe_send_grad);
  for (auto& [cut, link] : gradients_) {
    co_await link.await_sends(0);
  }
  co_return {};
}

Task<Bundle> Executor::take_from_queue(int micro_batch) {
  co_await Until("a promised micro-batch to be pushed", [this] { return queue_->can_pop(); });
  MicroBatch batch = co_await queue_->pop();
  if (run_.is_training()) {
    stage_.tally.tokens += batch.tokens;
    stage_.tally.samples +=
        batch.samples.value_or(stage_.settings().micro_batch_samples.value_or(1));
  }
  Bundle bundle{.micro_batch = micro_batch};
  const std::vector<Port>& wanted = stage_.chunks.front().incoming;
  for (NamedTensor& given : batch.tensors) {
    const auto port = std::ranges::find(wanted, given.name, &Port::name);
    if (port != wanted.end()) {
      const auto index = static_cast<std::uint32_t>(port - wanted.begin());
      given.tensor.buffer = co_await stage_.device->upload(given.tensor.buffer, *stage_.pool);
      bundle.entries.push_back({index, std::move(given.tensor)});
    }
  }
  co_return std::move(bundle);
}

Status Executor::record_loss(const Tape& tape, const ReportedLoss& reported) {
  if (tape.micro_batch == 0 && reported.weight.is_known()) {
    first_weight_ = reported.weight.value;
  }
  if (reported.sum.is_known() && reported.weight.is_known() &&
      std::ranges::all_of(tape.loss_terms, &Scalar::is_known, &LossTerm::sum)) {
    book_loss(tape.micro_batch, {reported.sum.value, reported.weight.value}, tape.loss_terms);
    return {};
  }

  std::vector<Scalar> scalars{reported.sum, reported.weight};
  std::vector<LossTerm> terms;
  for (const LossTerm& term : tape.loss_terms) {
    scalars.push_back(term.sum);
    terms.push_back({term.name});
  }
  auto book = [this, micro_batch = tape.micro_batch,
               terms = std::move(terms)](std::span<const double> values) mutable -> Status {
    TRY(check_loss_weight(values[1]).within(fmt::format("micro-batch {}", micro_batch)));
    for (std::size_t index = 0; index < terms.size(); ++index) {
      terms[index].sum.value = values[2 + index];
    }
    book_loss(micro_batch, {values[0], values[1]}, terms);
    return {};
  };
  return readback_.defer(scalars, std::move(book));
}

void Executor::book_loss(int micro_batch, MicroBatchLoss loss, std::span<const LossTerm> terms) {
  LossBook& book = run_.is_training() ? stage_.tally.losses : evaluation_losses_;
  const MicroBatchLoss whole = book.record(loss, terms);
  if (micro_batch == 0) {
    first_weight_ = whole.weight;
  }
  if (request_.keeps_losses) {
    // One that was put off comes after later ones that were not.
    result_.losses.resize(std::max<std::size_t>(result_.losses.size(), micro_batch + 1));
    result_.losses[micro_batch] = whole;
  }
}

Status Executor::keep_outputs(const Tape& tape) {
  std::vector<NamedTensor>& kept = result_.outputs.emplace_back();
  for (const Port& port : tape.routes.layers.back().outputs) {
    if (const std::optional<Tensor>& output = tape.values[port.tensor].tensor) {
      // A result outlives both the pool and any memory that the host attached.
      HostMemory memory;
      Tensor copy = TRY(Tensor::allocate(memory, output->layout));
      TRY(stage_.device->copy_now(copy.buffer, output->buffer));
      kept.push_back({port.name, std::move(copy)});
    }
  }
  return {};
}

// The last stage's replicas judge the window by their first micro-batches, which is all that every
// schedule has seen before its first backward.
//
// On a GPU that takes a wait. The loss factor is a power of two, and only fp16 has so narrow a
// range as to need a close one, so other jobs there go by the window before.
Task<> Executor::settle_expected_weight() {
  if (stage_.tally.expected_weight) {
    co_return {};
  }
  const Settings& settings = stage_.settings();
  double guess = settings.micro_batch_weight;
  const bool has_precedent = stage_.counter.history().last_micro_batch_weight > 0;
  if (!settings.device.is_cuda || settings.is_fp16 || !has_precedent) {
    run_.enter(Phase::idle_sync);
    if (!first_weight_) {
      co_await readback_.settle();
    }
    NamedSums own;
    own["weight"] += first_weight_.value_or(0);
    own["count"] += std::min(plan_.micro_batches, 1);
    const Group replicas(stage_.messenger, stage_.topology.replicas, {Purpose::control});
    const NamedSums all = co_await replicas.all_reduce(std::move(own));
    guess = std::max(guess, value_of(all, "weight") / std::max(value_of(all, "count"), 1.0));
  }
  stage_.tally.expected_weight = stage_.counter.expected_weight(guess, settings.mean_loss_factor);
  co_return {};
}

}  // namespace headrace
