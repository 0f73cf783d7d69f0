#include "pipeline/run_totals.hpp"

#include <algorithm>

#include "tensor/host_memory.hpp"

namespace headrace {

RunTotals::RunTotals(const RunContext& run, RunResult& result)
    : run_(run), result_(result), readback_(*run.compute.device, *run.compute.pool) {}

Status RunTotals::record_loss(const MicroBatchTensors& tensors, const ReportedLoss& reported) {
  if (tensors.micro_batch == 0 && reported.weight.is_known()) {
    first_weight_ = reported.weight.value;
  }
  if (reported.sum.is_known() && reported.weight.is_known() &&
      std::ranges::all_of(tensors.loss_terms, &Scalar::is_known, &LossTerm::sum)) {
    book_loss(tensors.micro_batch, {reported.sum.value, reported.weight.value}, tensors.loss_terms);
    return {};
  }

  std::vector<Scalar> scalars{reported.sum, reported.weight};
  std::vector<LossTerm> terms;
  for (const LossTerm& term : tensors.loss_terms) {
    scalars.push_back(term.sum);
    terms.push_back({term.name});
  }
  auto book = [this, micro_batch = tensors.micro_batch,
               terms = std::move(terms)](std::span<const double> values) mutable -> Status {
    TRY(check_loss_weight(values[1]).within(fmt::format("micro-batch {}", micro_batch)));
    for (std::size_t index = 0; index < terms.size(); ++index) {
      terms[index].sum.value = values[2 + index];
    }
    if (micro_batch == 0) {
      first_weight_ = values[1];
    }
    book_loss(micro_batch, {values[0], values[1]}, terms);
    return {};
  };
  return readback_.defer(scalars, std::move(book));
}

Status RunTotals::add_to_loss(int micro_batch, const Scalar& sum) {
  if (sum.is_known()) {
    book_loss(micro_batch, {sum.value, 0}, {});
    return {};
  }
  return readback_.defer({&sum, 1}, [this, micro_batch](std::span<const double> values) {
    book_loss(micro_batch, {values[0], 0}, {});
    return Status();
  });
}

void RunTotals::book_loss(int micro_batch, MicroBatchLoss loss, std::span<const LossTerm> terms) {
  LossBook& book = run_.is_training() ? run_.state.tally.losses : evaluation_losses_;
  const MicroBatchLoss whole = book.record(loss, terms);
  if (run_.request.keeps_losses) {
    // One that was put off comes after later ones that were not.
    result_.losses.resize(std::max<std::size_t>(result_.losses.size(), micro_batch + 1));
    result_.losses[micro_batch].sum += whole.sum;
    result_.losses[micro_batch].weight += whole.weight;
  }
}

Status RunTotals::keep_outputs(const MicroBatchTensors& tensors) {
  std::vector<NamedTensor>& kept = result_.outputs.emplace_back();
  for (const Port& port : tensors.routes.layers.back().outputs) {
    if (const std::optional<Tensor>& output = tensors.values[port.tensor].tensor) {
      // A result outlives both the pool and any memory that the host attached.
      HostMemory memory;
      Tensor copy = TRY(Tensor::allocate(memory, output->layout));
      TRY(run_.compute.device->copy_now(copy.buffer, output->buffer));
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
Task<> RunTotals::settle_expected_weight(Connections& connections) {
  if (run_.state.tally.expected_weight) {
    co_return {};
  }
  const Settings& settings = run_.assignment.settings();
  double guess = settings.micro_batch_weight;
  const bool has_precedent = run_.state.counter.history().last_micro_batch_weight > 0;
  if (!settings.device.is_cuda || settings.is_fp16 || !has_precedent) {
    run_.enter(Phase::idle_sync);
    if (!first_weight_) {
      co_await readback_.settle();
    }
    NamedSums own;
    own["weight"] += first_weight_.value_or(0);
    own["count"] += std::min(run_.plan.micro_batches, 1);
    const Group replicas = connections.group(run_.assignment.replicas());
    const NamedSums all = co_await replicas.all_reduce(std::move(own));
    guess = std::max(guess, value_of(all, "weight") / std::max(value_of(all, "count"), 1.0));
  }
  run_.state.tally.expected_weight =
      run_.state.counter.expected_weight(guess, settings.mean_loss_factor);
  co_return {};
}

Task<> RunTotals::end_evaluation(Connections& connections) {
  const Assignment& assignment = run_.assignment;
  const bool broadcasts = run_.request.broadcasts_loss;
  if (run_.request.wants_loss) {
    co_await evaluation_losses_.publish(assignment, connections, broadcasts, result_);
  }
  // Without the broadcast no stage may wait for another, so each has only its own metrics.
  const Group audience =
      connections.group(broadcasts ? assignment.everyone() : assignment.replicas());
  NamedSums own;
  evaluation_metrics_.write_to(own);
  if (broadcasts) {
    run_.state.stop.write_to(own);
  }
  const NamedSums all = co_await audience.all_reduce(std::move(own));
  result_.stop_reason = StopRequest::read_from(all);
  result_.metrics = CO_TRY(MetricBook::read_from(all));
  co_return {};
}

}  // namespace headrace
