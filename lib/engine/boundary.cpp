#include "engine/boundary.hpp"

#include <cmath>

#include "engine/update_work.hpp"
#include "optimizer/learning_rate.hpp"

namespace headrace {
namespace {

// The window as a whole, the same on every rank.
struct WindowTotals {
  double weight = 0;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
  double squares = 0;  // Of the gradient sums, which still hold the loss factor.
  double expected_weight = 1;
  bool loss_is_finite = true;
  std::vector<Metric> metrics;
};

Task<WindowTotals> total_window(Stage& stage, Readback& readback) {
  NamedSums own;
  // First, so that a GPU has the norm to take before anything waits for it.
  own["squares"] = co_await stage.reducer.sum_squares();
  co_await readback.settle();
  own["weight"] = stage.tally.losses.weight();
  own["samples"] += static_cast<double>(stage.tally.samples);
  own["tokens"] += static_cast<double>(stage.tally.tokens);
  own["bad_losses"] += stage.tally.losses.is_finite() ? 0 : 1;
  if (stage.tally.expected_weight && stage.topology.replica() == 0) {
    own["expected_weight"] += *stage.tally.expected_weight;
  }
  stage.tally.metrics.write_to(own);
  const Group everyone = stage.everyone();
  const NamedSums all = co_await everyone.all_reduce(std::move(own));
  WindowTotals totals{
      .weight = value_of(all, "weight"),
      .samples = static_cast<std::int64_t>(value_of(all, "samples")),
      .tokens = static_cast<std::int64_t>(value_of(all, "tokens")),
      .squares = value_of(all, "squares"),
      .expected_weight = value_of(all, "expected_weight"),
      .loss_is_finite = value_of(all, "bad_losses") == 0,
  };
  totals.metrics = co_await MetricBook::read_from(all);
  co_return std::move(totals);
}

Result<std::vector<UpdateWork::Shard>> finalize_shards(Stage& stage, GradientScale scale) {
  std::vector<UpdateWork::Shard> shards;
  for (const Optimizer::Shard& shard : stage.optimizer->shards()) {
    const Buffer gradient = TRY(stage.gradients.read(shard.segment));
    stage.device->scale(gradient, scale);
    shards.push_back({.parameter = &stage.parameters.all()[shard.segment.parameter],
                      .offset = shard.segment.offset,
                      .weights = shard.weights,
                      .gradient = Tensor::vector(DType::f32, gradient)});
  }
  return shards;
}

}  // namespace

Task<> close_window(Stage& stage, Desk& desk, Readback& readback, const RunRequest& request,
                    const RunPlan& plan, RunResult& result) {
  const Settings& settings = stage.settings();
  stage.telemetry.timers().enter({Phase::step});
  WindowTotals totals = co_await total_window(stage, readback);
  const std::int64_t update = stage.counter.history().updates + 1;

  // The sums stay as they are until the update, which divides and clips in its one pass over them.
  const double loss_factor = stage.loss_scale.value() / totals.expected_weight;
  const double divisor = loss_factor * (settings.average_gradients ? totals.weight : 1);
  const bool has_weight = totals.weight > 0;
  const bool overflowed = has_weight && !std::isfinite(totals.squares);
  StepResult step{.skipped = !has_weight || overflowed || !totals.loss_is_finite,
                  .gradient_norm = has_weight ? std::sqrt(totals.squares) / divisor : 0,
                  .learning_rate = learning_rate(settings.scheduler, update),
                  .loss_scale = stage.loss_scale.value()};

  if (!step.skipped) {
    const double limit = settings.gradient_clipping;
    const double clip = limit > 0 && step.gradient_norm > limit ? limit / step.gradient_norm : 1;
    const GradientScale scale{static_cast<float>(divisor), static_cast<float>(clip)};
    if (settings.optimizer.kind == OptimizerKind::host) {
      std::vector<UpdateWork::Shard> shards = co_await finalize_shards(stage, scale);
      UpdateWork work(request, plan, *stage.optimizer, std::move(shards), step.learning_rate);
      co_await desk.offer(work);
      step.learning_rate = work.applied_rate();
      stage.optimizer->store_masters();
    } else {
      co_await stage.optimizer->update(stage.gradients, scale, step.learning_rate, update);
    }
    co_await stage.reducer.share_weights();
    stage.loss_scale.note_clean_step();
  } else if (overflowed) {
    co_await stage.loss_scale.note_overflow();
  }
  stage.reducer.clear();

  co_await stage.tally.losses.publish(stage.messenger, stage.topology, stage.last_stage(),
                                      request.broadcasts_loss, result);
  result.step = step;
  result.weight = totals.weight;
  result.metrics = std::move(totals.metrics);
  stage.counter.end_step(totals.weight, totals.samples, totals.tokens, !step.skipped);
  stage.tally = {};

  const Findings findings = stage.findings_of(result);
  result.report = co_await stage.telemetry.end_step(findings, step);
  co_return {};
}

}  // namespace headrace
