// Small random jobs, against a replay of every allocation and a search of every plan.
#include "schedule/fitting.hpp"

#include <limits>
#include <map>

#include "schedule/support.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

constexpr double no_figure = std::numeric_limits<double>::infinity();

// Each layer has one weight in f32, trained by Adam.
FitRequest random_fit_request(Dice& dice, int stages, int layers) {
  FitRequest request{
      .plan = {.stages = stages, .micro_batches = dice.between(1, 8), .schedule = "auto"},
      .model = {.moment_bytes = 8},
      .schedules = OpenSchedules::all,
      .may_recompute = dice.between(0, 2) > 0,
      .may_save_in_background = false};
  const auto size = [&](int most) { return static_cast<double>(dice.between(0, most)); };
  for (int index = 0; index < layers; ++index) {
    const bool splits = dice.between(0, 3) > 0;
    const LayerMemory memory{size(1000), size(100), size(200), size(100)};
    request.plan.layers.push_back(
        {1 + size(20), 1 + size(20), splits ? 1 + size(20) : 0, memory.kept});
    request.model.layers.push_back({memory, splits, {{index}}});
    request.model.weights.push_back({.elements = size(40),
                                     .width = 4,
                                     .is_trained = true,
                                     .is_saved = true,
                                     .first_layer = index,
                                     .dense_uses = 1,
                                     .uses = 1});
  }
  return request;
}

struct PlanChoices {
  Strategy strategy;
  Partition partition;
  std::vector<bool> is_recomputed;

  [[nodiscard]] LayerSpan layers_of(int chunk) const {
    const int begin = std::accumulate(partition.begin(), partition.begin() + chunk, 0);
    return {begin, begin + partition[chunk]};
  }

  [[nodiscard]] bool recomputes_in(int chunk) const {
    const auto [begin, end] = layers_of(chunk);
    return std::count(is_recomputed.begin() + begin, is_recomputed.begin() + end, true) > 0;
  }
};

// Allocates and frees a layer at a time, as a stage does.
double replay_activations(const MemoryModel& model, const PlanChoices& choices,
                          const std::vector<Action>& order) {
  std::map<std::pair<int, int>, double> live;  // By micro-batch and layer.
  double peak = 0;
  const auto hold = [&](int micro_batch, int layer, double bytes) {
    live[{micro_batch, layer}] += bytes;
    double sum = 0;
    for (const auto& entry : live) {
      sum += entry.second;
    }
    peak = std::max(peak, sum);
  };
  for (const auto& [kind, chunk, micro_batch] : order) {
    const auto [begin, end] = choices.layers_of(chunk);
    const bool can_split = !choices.recomputes_in(chunk) &&
                           std::any_of(model.layers.begin() + begin, model.layers.begin() + end,
                                       [](const auto& layer) { return layer.splits_backward; });
    if (kind == ActionKind::forward && choices.strategy.placement.is_cut_before(chunk)) {
      hold(micro_batch, begin, model.layers[begin - 1].output);
    }
    for (int step = 0; step < end - begin; ++step) {
      const int index = kind == ActionKind::forward ? begin + step : end - 1 - step;
      const MemoryModel::Layer& layer = model.layers[index];
      const bool is_recomputed = choices.is_recomputed[index];
      if (kind == ActionKind::forward) {
        hold(micro_batch, index, layer.output + (is_recomputed ? 0 : layer.kept));
      } else if (kind == ActionKind::backward_input && can_split) {
        hold(micro_batch, index, layer.splits_backward ? layer.weight_half + layer.output : 0);
      } else {
        hold(micro_batch, index,
             is_recomputed && kind != ActionKind::backward_weight ? layer.kept : 0);
        live.erase({micro_batch, index});
      }
    }
  }
  return peak;
}

std::vector<double> replay_peaks(const FitRequest& request, const PlanChoices& choices) {
  const Placement& placement = choices.strategy.placement;
  const MemoryModel& model = request.model;
  const Orders orders = choices.strategy.orders(request.plan.micro_batches);
  std::vector<double> peaks;
  for (const std::vector<int>& chunks : placement.chunks_by_stage()) {
    double bytes = replay_activations(model, choices, orders[peaks.size()]);
    double saved = 0;
    double scratch = 0;
    double output = 0;
    for (const int chunk : chunks) {
      const auto [begin, end] = choices.layers_of(chunk);
      bytes += placement.is_cut_before(chunk) ? model.layers[begin - 1].output : 0;
      bytes += placement.is_cut_after(chunk) ? model.layers[end - 1].output : 0;
      for (int layer = begin; layer < end; ++layer) {
        // The weight, its gradient and moments. A save streams one tensor at a time.
        bytes += 16 * model.weights[layer].elements;
        saved = std::max(saved, 4 * model.weights[layer].elements);
        scratch = std::max(scratch, model.layers[layer].scratch);
        output = std::max(output, model.layers[layer].output);
      }
    }
    peaks.push_back(bytes + saved + scratch + 2 * output);
  }
  return peaks;
}

double replay_time(const FitRequest& request, const PlanChoices& choices) {
  Costs costs;
  for (int index = 0; index < std::ssize(choices.partition); ++index) {
    ChunkCost& chunk = costs.chunks.emplace_back();
    double& weight_half =
        choices.recomputes_in(index) ? chunk.backward_input : chunk.backward_weight;
    for (auto [layer, end] = choices.layers_of(index); layer < end; ++layer) {
      const LayerCost& cost = request.plan.layers[layer];
      chunk.forward += cost.forward;
      chunk.backward_input +=
          cost.backward_input + (choices.is_recomputed[layer] ? cost.forward : 0);
      weight_half += cost.backward_weight;
    }
  }
  const Strategy& strategy = choices.strategy;
  return simulate(strategy.placement, strategy.orders(request.plan.micro_batches), costs).step_time;
}

// The bits of `cuts` say after which layers a chunk ends.
Partition partition_from_bits(unsigned cuts, int layers) {
  Partition partition = {1};
  for (int layer = 0; layer + 1 < layers; ++layer) {
    if ((cuts >> layer & 1U) != 0) {
      partition.push_back(0);
    }
    ++partition.back();
  }
  return partition;
}

struct TriedPlan {
  double need = 0;
  double time = 0;
};

// Ranks have a limit each, or share one.
double need_of(const std::vector<double>& peaks, bool is_shared) {
  return is_shared ? std::accumulate(peaks.begin(), peaks.end(), 0.0) : std::ranges::max(peaks);
}

// Every fixed schedule, with every partition and every set of recomputed layers.
std::vector<TriedPlan> try_every_plan(const FitRequest& request, bool is_shared) {
  const auto layers = static_cast<int>(request.model.layers.size());
  std::vector<TriedPlan> tried;
  for (const char* name : strategy_names()) {
    if (request.schedules == OpenSchedules::none && request.plan.schedule != name) {
      continue;
    }
    PlanChoices choices{.strategy = unwrap(find_strategy(name, request.plan.stages)),
                        .is_recomputed = std::vector<bool>(layers)};
    for (unsigned cuts = 0; cuts < 1U << (layers - 1); ++cuts) {
      choices.partition = partition_from_bits(cuts, layers);
      if (std::ssize(choices.partition) != choices.strategy.placement.chunks()) {
        continue;
      }
      for (unsigned set = 0; set < (request.may_recompute ? 1U << layers : 1); ++set) {
        for (int layer = 0; layer < layers; ++layer) {
          choices.is_recomputed[layer] = (set >> layer & 1U) != 0;
        }
        tried.push_back(
            {need_of(replay_peaks(request, choices), is_shared), replay_time(request, choices)});
      }
    }
  }
  return tried;
}

void limit_memory(FitRequest& request, double bytes, bool is_shared) {
  request.limits.assign(is_shared ? 1 : request.plan.stages, {.bytes = bytes});
  for (int stage = 0; stage < request.plan.stages; ++stage) {
    request.limits[is_shared ? 0 : stage].shares.push_back({.stage = stage});
  }
}

}  // namespace

TEST_CASE("a plan that is said to fit does, and one is found wherever any fits", "[fitting]") {
  double ratios = 0;
  int changed = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    const int stages = dice.between(1, 3);
    FitRequest request = random_fit_request(dice, stages, dice.between(stages, 5));
    if (seed % 3 == 0) {
      request.plan.schedule = strategy_names()[dice.between(0, 2)];
      request.schedules = OpenSchedules::none;
    }
    const bool is_shared = seed % 2 == 0;
    const Plan usual = unwrap(make_plan(request.plan));
    const std::vector<TriedPlan> tried = try_every_plan(request, is_shared);
    const double least = std::ranges::min(tried, {}, &TriedPlan::need).need;

    for (const double factor : {0.7, 1.0, 1.1, 1.3}) {
      CAPTURE(seed, factor);
      const double limit = factor * least;
      limit_memory(request, limit, is_shared);
      const Fit fit = fit_plan(request, usual);
      const PlanChoices choices{fit.plan.strategy, fit.plan.partition, fit.is_recomputed};
      require_sound(fit.plan.strategy, request.plan.micro_batches + 1);
      const std::vector<double> peaks = replay_peaks(request, choices);
      for (int stage = 0; stage < stages; ++stage) {
        CHECK(fit.stages[stage].peak(Store::device) == peaks[stage]);
      }
      CHECK(fit.plan.simulation.step_time == about(replay_time(request, choices)));
      CHECK(fit.fits == (need_of(peaks, is_shared) <= limit));
      CHECK((fit.fits || factor < 1));
      CHECK((could_fit(request) || !fit.fits));
      CHECK((request.may_recompute || std::ranges::count(fit.is_recomputed, true) == 0));
      CHECK((request.schedules == OpenSchedules::all || fit.plan.name == usual.name));

      double fastest = no_figure;
      for (const TriedPlan& other : tried) {
        fastest = other.need <= limit ? std::min(fastest, other.time) : fastest;
      }
      if (factor >= 1 && !fit.is_usual) {
        ratios += fit.plan.simulation.step_time / fastest;
        ++changed;
      }
    }
  }
  // The search is not exhaustive, but it has orders of its own.
  REQUIRE(changed > 40);
  CHECK(ratios / changed <= 1);
}

TEST_CASE("a job that fits keeps its plan, and first gives up the copy for saving", "[fitting]") {
  Dice dice(1);
  FitRequest request = random_fit_request(dice, 2, 8);
  request.may_save_in_background = true;
  for (MemoryModel::Weight& weight : request.model.weights) {
    weight.elements *= 1 << 20;
  }
  const Plan usual = unwrap(make_plan(request.plan));
  const Fit unlimited = fit_plan(request, usual);
  const double need =
      unlimited.stages[0].peak(Store::device) + unlimited.stages[1].peak(Store::device);
  for (const double limit : {need, need - 1}) {
    limit_memory(request, limit, true);
    const Fit fit = fit_plan(request, usual);
    CHECK(fit.is_usual);
    CHECK(fit.saves_in_background == (limit == need));
  }
}

TEST_CASE("a deep pipeline recomputes most where most is in flight", "[fitting]") {
  constexpr int stages = 8;
  constexpr int layers = 96;
  FitRequest request{.plan = {.stages = stages,
                              .micro_batches = 64,
                              .layers = std::vector(layers, LayerCost{1, 2}),
                              .schedule = "1f1b",
                              .rule = PartitionRule::uniform},
                     .may_recompute = true};
  request.model.layers.assign(layers, {{.kept = 100}});
  limit_memory(request, 4800, false);
  const Fit fit = fit_plan(request, unwrap(make_plan(request.plan)));
  std::vector<int> kept(stages, layers / stages);
  for (int layer = 0; layer < layers; ++layer) {
    kept[layer / (layers / stages)] -= fit.is_recomputed[layer] ? 1 : 0;
  }
  // Stage s has 8 - s micro-batches in flight, and room for 48 layers of them.
  CHECK(kept == std::vector{6, 6, 8, 9, 12, 12, 12, 12});
}

TEST_CASE("a run that holds ever more is counted to its end", "[fitting]") {
  FitRequest request{.plan = {.micro_batches = 1'000'000, .layers = {{1, 2}}, .schedule = "gpipe"}};
  request.model.layers = {{{.kept = 3}}};
  const Fit fit = weigh_plan(request, unwrap(make_plan(request.plan)));
  CHECK(fit.stages[0].of(Store::device, Category::activations) == about(3e6));
}
