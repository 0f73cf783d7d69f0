#include "graph/blueprint.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/file.hpp"

namespace headrace {
namespace {

LayerCost cost_of(const Graph::Layer& layer) {
  if (const auto& measured = layer.measured) {
    return {.forward = measured->forward_seconds,
            .backward_input = measured->backward_input_seconds,
            .backward_weight = measured->backward_weight_seconds,
            .activations = static_cast<double>(measured->activation_bytes)};
  }
  // As in a matrix product, whose forward and two halves are one product each.
  const double third = layer.cost / 3;
  return {
      .forward = third, .backward_input = third, .backward_weight = third, .activations = third};
}

// What a layer costs as this job will run it.
LayerCost as_run(LayerCost cost, const Graph::Layer& layer, const JobDescription& job) {
  const bool recomputes = job.settings.recomputation_interval > 0;
  if (recomputes) {
    cost.backward_input += cost.forward;
  }
  if (recomputes || !layer.splits_backward || job.settings.shards_parameters()) {
    cost.backward_input += std::exchange(cost.backward_weight, 0);
  }
  for (const Graph::Use& use : layer.uses) {
    cost.parameters += static_cast<double>(job.graph.weights()[use.weight].layout.elements());
  }
  return cost;
}

PlanRequest request_of(const JobDescription& job, Estimates estimates) {
  const PlanSettings& wishes = job.settings.plan;
  // The planner looks at far fewer.
  constexpr std::int64_t most_micro_batches = 1 << 30;
  PlanRequest request{.stages = job.settings.stages,
                      .micro_batches = static_cast<int>(
                          std::min(job.settings.accumulation_steps, most_micro_batches)),
                      .latency = estimates.are_measured ? wishes.link_latency.count() : 0,
                      .schedule = wishes.schedule,
                      .schedule_text = std::move(estimates.schedule_text),
                      .chunks_per_stage = wishes.chunks_per_stage,
                      .rule = find_partition_rule(wishes.partition_rule).value(),
                      .partition = wishes.partition,
                      .memory = wishes.memory};
  for (std::size_t layer = 0; layer < estimates.layers.size(); ++layer) {
    request.layers.push_back(as_run(estimates.layers[layer], job.graph.layers()[layer], job));
  }
  return request;
}

Status check_is_allowed(const Settings& settings, const Graph& graph) {
  const auto refuse = [](const char* setting, const char* reason, const char* flag) {
    return fail(Code::config,
                "{} {}, which this program has not allowed; remove the setting, or pass "
                "HEADRACE_ALLOW_{} to headrace_graph_allow",
                setting, reason, flag);
  };
  if (settings.zero_stage == 3 && !graph.allows(Allowance::parameter_paging)) {
    return refuse("zero_optimization.stage 3", "lends a parameter for one work item at a time",
                  "PARAMETER_PAGING");
  }
  if (settings.updates_in_parts() && !graph.allows(Allowance::update_in_parts)) {
    return refuse(settings.offload.optimizer.is_on() ? "zero_optimization.offload_optimizer"
                                                     : "zero_optimization.offload_param",
                  "gives the host's optimizer one parameter at a time", "UPDATE_IN_PARTS");
  }
  if (settings.offload.activations && !graph.allows(Allowance::activation_offload)) {
    return refuse("activation_checkpointing.cpu_checkpointing",
                  "moves activations between a forward and its backward", "ACTIVATION_OFFLOAD");
  }
  return {};
}

}  // namespace

Result<JobDescription> JobDescription::make(const Config& config, const Graph& graph, int ranks) {
  JobDescription description{.graph = graph};
  description.settings = TRY(resolve_settings(config, ranks));
  if (graph.layers().empty()) {
    return fail(Code::argument, "the graph has no layers");
  }
  TRY(check_is_allowed(description.settings, graph));
  description.terms = shared_terms(config, ranks);
  std::ranges::move(graph.terms(), std::back_inserter(description.terms));
  return description;
}

Result<Estimates> JobDescription::estimates() const {
  Estimates estimates{.are_measured = graph.layers().front().measured.has_value()};
  for (const Graph::Layer& layer : graph.layers()) {
    if (layer.measured.has_value() != estimates.are_measured) {
      return fail(
          Code::argument,
          "of layers \"{}\" and \"{}\" only one has measured costs; give them for all or none",
          graph.layers().front().name, layer.name);
    }
    estimates.layers.push_back(cost_of(layer));
  }
  if (const auto& path = settings.plan.schedule_file) {
    constexpr std::uint64_t largest_file = 8U << 20U;  // It must fit in one message's header.
    estimates.schedule_text = TRY(read_whole_file(*path, largest_file));
  }
  return estimates;
}

Result<Blueprint> Blueprint::make(JobDescription description, Estimates estimates) {
  if (estimates.layers.size() != description.graph.layers().size()) {
    return fail(Code::peer, "received the costs of {} layers", estimates.layers.size());
  }
  const bool are_measured = estimates.are_measured;
  Result<Plan> plan = make_plan(request_of(description, std::move(estimates)));
  if (!plan.ok()) {
    return fail(Code::config, "{}", plan.error().message);
  }
  Blueprint blueprint{.graph = std::move(description.graph),
                      .settings = std::move(description.settings),
                      .plan = std::move(plan).value()};
  if (are_measured) {
    blueprint.expected_seconds = blueprint.plan.simulation.step_time;
  }
  blueprint.is_recomputed.resize(blueprint.graph.layers().size());
  blueprint.saves_in_background =
      !blueprint.settings.pages_parameters() && !blueprint.settings.offload.optimizer.is_on();
  const Placement& placement = blueprint.plan.strategy.placement;
  for (int chunk = 0; chunk < placement.chunks(); ++chunk) {
    const int layers = blueprint.plan.partition[chunk];
    blueprint.chunk_of_layer.insert(blueprint.chunk_of_layer.end(), layers, chunk);
    blueprint.stage_of_layer.insert(blueprint.stage_of_layer.end(), layers,
                                    placement.stage_of_chunk[chunk]);
  }
  return blueprint;
}

Terms Blueprint::terms() const {
  return {{"the schedule", plan.name},
          {"the partition", fmt::format("[{}]", fmt::join(plan.partition, ", "))},
          {"the simulated step", fmt::format("{}", plan.simulation.step_time)}};
}

}  // namespace headrace
