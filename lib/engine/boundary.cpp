#include "engine/boundary.hpp"

#include <cmath>
#include <limits>

#include "engine/update_work.hpp"
#include "optimizer/learning_rate.hpp"

namespace headrace {
namespace {

// The window as a whole, the same on every rank.
struct WindowTotals {
  double loss = 0;
  double weight = 0;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
  double squares = 0;  // Of the gradient sums, which still hold the loss factor.
  double expected_weight = 1;
  bool host_knew_loss_factor = false;
  std::vector<bool> unused;  // For each of this rank's parameters.
  std::vector<Metric> metrics;
};

std::string unused_name(const Parameter& parameter) { return "unused/" + parameter.name; }

// Counts the uses that gave no gradient, so that a step which uses all its weights sends nothing.
void count_unused(Stage& stage, NamedSums& own) {
  const std::span<const Parameter> parameters = stage.parameters.all();
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const Parameter& parameter = parameters[index];
    for (std::size_t use = 0; use < parameter.uses.size() && !parameter.frozen; ++use) {
      if (parameter.is_local(parameter.uses[use]) && !stage.gradients.of_use(index, use).is_given) {
        own[unused_name(parameter)] += 1;
      }
    }
  }
}

std::vector<bool> find_unused(const Stage& stage, const NamedSums& all) {
  std::vector<bool> unused;
  for (const Parameter& parameter : stage.parameters.all()) {
    const std::size_t uses = parameter.uses.size() * stage.topology.replicas.ranks.size();
    unused.push_back(value_of(all, unused_name(parameter)) == static_cast<double>(uses));
  }
  return unused;
}

Task<WindowTotals> total_window(Stage& stage, Readback& readback) {
  NamedSums own;
  // First, so that a GPU has the norm to take before anything waits for it.
  own["squares"] = co_await stage.reducer.sum_squares();
  co_await readback.settle();
  own["weight"] = stage.tally.losses.weight();
  own["samples"] += static_cast<double>(stage.tally.samples);
  own["tokens"] += static_cast<double>(stage.tally.tokens);
  own["loss"] = stage.tally.losses.loss();
  own["knew_loss_factor"] += stage.tally.host_knew_loss_factor ? 1 : 0;
  count_unused(stage, own);
  if (stage.tally.expected_weight && stage.topology.replica() == 0) {
    own["expected_weight"] += *stage.tally.expected_weight;
  }
  stage.tally.metrics.write_to(own);
  const Group everyone = stage.everyone();
  const NamedSums all = co_await everyone.all_reduce(std::move(own));
  WindowTotals totals{
      .loss = value_of(all, "loss"),
      .weight = value_of(all, "weight"),
      .samples = static_cast<std::int64_t>(value_of(all, "samples")),
      .tokens = static_cast<std::int64_t>(value_of(all, "tokens")),
      .squares = value_of(all, "squares"),
      .expected_weight = value_of(all, "expected_weight"),
      .host_knew_loss_factor = value_of(all, "knew_loss_factor") > 0,
      .unused = find_unused(stage, all),
  };
  totals.metrics = co_await MetricBook::read_from(all);
  co_return std::move(totals);
}

Result<std::vector<UpdateWork::Shard>> finalize_shards(Stage& stage,
                                                       const std::vector<bool>& unused,
                                                       GradientScale scale) {
  std::vector<UpdateWork::Shard> shards;
  for (const Optimizer::Shard& shard : stage.optimizer->shards()) {
    const Buffer gradient = TRY(stage.gradients.read(shard.segment));
    stage.device->scale(gradient, scale);
    shards.push_back({.parameter = &stage.parameters.all()[shard.segment.parameter],
                      .offset = shard.segment.offset,
                      .weights = shard.weights,
                      .gradient = Tensor::vector(DType::f32, gradient),
                      .has_gradient = !unused[shard.segment.parameter]});
  }
  return shards;
}

// The factor is about to be divided out, so gradients that never held it would be wrong by as much.
Status check_loss_factor_was_used(const WindowTotals& totals, double loss_factor) {
  if (totals.host_knew_loss_factor || totals.squares == 0) {
    return {};
  }
  return fail(Code::host,
              "no backward of this step read its loss factor, which was {}; multiply the gradient "
              "of the loss by headrace_work_loss_factor",
              loss_factor);
}

// A mean over no labels is NaN while its gradient is zero, and says nothing about the weights.
void rate_weights(checkpoint::Ratings& ratings, const WindowTotals& totals, StepOutcome outcome) {
  const double loss = totals.loss / totals.weight;
  if (std::isfinite(loss)) {
    ratings.note_loss(loss);
  } else if (outcome == StepOutcome::overflowed) {
    ratings.note_loss(std::numeric_limits<double>::infinity());
  }
}

// A skipped step changes no weight, so a job can go on skipping for ever.
Status check_is_learning(const History& history, const Settings& settings) {
  constexpr std::int64_t most_skips = 100;
  // A dynamic loss scale has its own end, at fp16.min_loss_scale.
  if (history.overflows_since_update >= most_skips && !settings.loss_scale.dynamic) {
    return fail(Code::overflow,
                "training has diverged: by step {}, {} steps in a row had a gradient that was not "
                "finite; go back to an earlier checkpoint and lower the learning rate{}",
                history.steps, history.overflows_since_update,
                settings.loss_scale.enabled ? " or fp16.loss_scale" : "");
  }
  if (history.updates == 0 && history.steps - history.overflows_since_update >= most_skips) {
    return fail(Code::host,
                "nothing is being learned: {} steps had a loss of weight 0, and none has made an "
                "update; is every label ignored?",
                history.steps - history.overflows_since_update);
  }
  return {};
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
  StepOutcome outcome = StepOutcome::weightless;
  if (has_weight) {
    outcome = std::isfinite(totals.squares) ? StepOutcome::updated : StepOutcome::overflowed;
  }
  StepResult step{.skipped = outcome != StepOutcome::updated,
                  .gradient_norm = has_weight ? std::sqrt(totals.squares) / divisor : 0,
                  .learning_rate = learning_rate(settings.scheduler, update),
                  .loss_scale = stage.loss_scale.value()};

  if (!step.skipped) {
    co_await check_loss_factor_was_used(totals, loss_factor);
    const double limit = settings.gradient_clipping;
    const double clip = limit > 0 && step.gradient_norm > limit ? limit / step.gradient_norm : 1;
    const GradientScale scale{static_cast<float>(divisor), static_cast<float>(clip)};
    if (settings.optimizer.kind == OptimizerKind::host) {
      std::vector<UpdateWork::Shard> shards = co_await finalize_shards(stage, totals.unused, scale);
      UpdateWork work(request, plan, *stage.optimizer, std::move(shards), step.learning_rate);
      co_await desk.offer(work);
      step.learning_rate = work.applied_rate();
      stage.optimizer->store_masters();
    } else {
      co_await stage.optimizer->update(stage.gradients, totals.unused, scale, step.learning_rate,
                                       update);
    }
    co_await stage.reducer.share_weights();
    stage.loss_scale.note_clean_step();
  } else if (outcome == StepOutcome::overflowed) {
    co_await stage.loss_scale.note_overflow();
  }
  stage.reducer.clear();

  co_await stage.tally.losses.publish(stage.messenger, stage.topology, stage.last_stage(),
                                      request.broadcasts_loss, result);
  result.step = step;
  result.weight = totals.weight;
  result.metrics = std::move(totals.metrics);
  stage.counter.end_step(totals.weight, totals.samples, totals.tokens, outcome);
  rate_weights(stage.ratings, totals, outcome);
  stage.tally = {};

  const Findings findings = stage.findings_of(result);
  result.report = co_await stage.telemetry.end_step(findings, step);
  co_return check_is_learning(stage.counter.history(), settings);
}

}  // namespace headrace
