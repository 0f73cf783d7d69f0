// Partitions, and the choice of a plan.
#include <limits>
#include <numeric>

#include "schedule/partition.hpp"
#include "schedule/schedule_file.hpp"
#include "schedule/support.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double heaviest_stage(const std::vector<double>& costs, const Placement& placement,
                      const Partition& partition) {
  std::vector<double> loads(placement.stages);
  auto layer = costs.begin();
  for (int chunk = 0; chunk < placement.chunks(); layer += partition[chunk++]) {
    loads[placement.stage_of_chunk[chunk]] += std::accumulate(layer, layer + partition[chunk], 0.0);
  }
  return std::ranges::max(loads);
}

void require_covers(const Partition& partition, int layers, int chunks) {
  REQUIRE(std::ssize(partition) == chunks);
  REQUIRE(std::ranges::min(partition) >= 1);
  REQUIRE(std::accumulate(partition.begin(), partition.end(), 0) == layers);
}

PlanRequest random_request(Dice& dice) {
  const int stages = dice.between(1, 6);
  PlanRequest request = equal_stages("auto", stages, dice.between(1, 4 * stages),
                                     {dice.cost(), dice.cost(), dice.cost()}, dice.cost() / 8);
  if (dice.between(0, 1) == 0) {
    request.layers = dice.layers(dice.between(stages, 4 * stages));
  }
  return request;
}

PlanRequest equal_layers(const std::string& schedule, int stages, int layers) {
  return {.stages = stages,
          .micro_batches = 8,
          .layers = std::vector<LayerCost>(layers, {1, 1, 1, 1, 1}),
          .schedule = schedule};
}

std::string refusal(const PlanRequest& request) { return message_of(make_plan(request)); }

}  // namespace

TEST_CASE("the heaviest stage is as light as brute force can make it") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const int stages = dice.between(1, 4);
    for (const Placement& placement :
         {Placement::looped(stages + 2, 1), Placement::v_shaped(stages),
          Placement::looped(stages, 2), dice.placement(stages, 3)}) {
      const int layers = placement.chunks() + dice.between(0, 4);
      std::vector<double> costs(layers);
      std::ranges::generate(costs, [&] { return dice.cost(); });
      const auto measure = [&](const Partition& tried) {
        return heaviest_stage(costs, placement, tried);
      };
      const Partition partition = balance_stages(costs, placement);
      require_covers(partition, layers, placement.chunks());
      REQUIRE(measure(partition) ==
              about(least_by_brute_force(layers, placement.chunks(), measure)));
    }
  }
}

TEST_CASE("a V too long to enumerate is balanced perfectly where it can be") {
  constexpr int stages = 24;
  constexpr int load = 100;
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    // Built from the inside out, with each stage's load split at random between the two ends.
    std::vector<double> costs;
    for (int stage = 0; stage < stages; ++stage) {
      for (int left = load, layer = 0; left > 0; ++layer) {
        const int cost = std::min(dice.between(1, 45), left);
        const bool goes_down = layer < 2 ? layer == 0 : dice.between(0, 1) == 0;
        costs.insert(goes_down ? costs.begin() : costs.end(), cost);
        left -= cost;
      }
    }
    const Placement placement = Placement::v_shaped(stages);
    const Partition partition = balance_stages(costs, placement);
    require_covers(partition, static_cast<int>(costs.size()), 2 * stages);
    REQUIRE(heaviest_stage(costs, placement, partition) == load);
  }
}

TEST_CASE("a small pipeline's partition gives the shortest step of any") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    for (const char* schedule : strategy_names()) {
      CAPTURE(seed, schedule);
      Dice dice(seed);
      const PlanRequest request{.stages = dice.between(2, 3),
                                .micro_batches = dice.between(1, 8),
                                .layers = dice.layers(10),
                                .latency = dice.cost() / 8,
                                .schedule = schedule};
      require_best_partition(request);
    }
  }
}

TEST_CASE("each partition rule goes by its own measure") {
  PlanRequest request = equal_layers("1f1b", 2, 7);
  request.micro_batches = 64;
  request.layers.front().parameters = 6;
  request.layers.back().forward = 16;
  CHECK(unwrap(make_plan(request)).partition == Partition{6, 1});
  request.rule = PartitionRule::uniform;
  CHECK(unwrap(make_plan(request)).partition == Partition{4, 3});
  request.rule = PartitionRule::parameters;
  CHECK(unwrap(make_plan(request)).partition == Partition{1, 6});
  request.partition = {2, 5};
  CHECK(unwrap(make_plan(request)).partition == Partition{2, 5});
}

TEST_CASE("a V balances stages, though that makes its chunks uneven") {
  PlanRequest request = equal_layers("zb-v", 2, 9);
  request.micro_batches = 64;
  request.layers.back() = {6, 6, 6, 1, 1};
  const Partition partition = unwrap(make_plan(request)).partition;
  CHECK(partition.front() == 1);
  CHECK(partition.back() == 1);
}

TEST_CASE("auto is sound, within its memory and no slower than a named schedule that fits") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    PlanRequest request = random_request(dice);
    double memory = request.stages * dice.between(4, 8) / 4.0;
    if (dice.between(0, 1) == 0) {
      request.memory = memory;
    } else {
      PlanRequest plain = request;
      plain.schedule = "1f1b";
      const Plan yardstick = unwrap(make_plan(plain));
      memory = peak_of(yardstick.strategy, yardstick.costs, 2 * request.stages);
    }

    const Plan plan = unwrap(make_plan(request));
    const int usual = request.micro_batches;
    const Orders orders = plan.strategy.orders(usual);
    REQUIRE(simulate(plan.strategy.placement, orders, plan.costs).step_time ==
            plan.simulation.step_time);
    REQUIRE((unwrap(make_plan(request)).strategy.orders(usual) == orders));
    for (const int micro_batches : {0, 1, usual - 1, usual, usual + 1, 5 * usual + 3}) {
      require_sound(plan.strategy, micro_batches);
      REQUIRE(fits(peak_of(plan.strategy, plan.costs, micro_batches), memory));
    }
    for (const char* name : strategy_names()) {
      CAPTURE(name);
      request.schedule = name;
      const Result<Plan> named = make_plan(request);
      if (named.ok() && named.value().simulation.peak_activations <= memory) {
        REQUIRE(fits(plan.simulation.step_time, named.value().simulation.step_time));
      }
    }
  }
}

TEST_CASE("auto makes use of more memory, and does with less") {
  PlanRequest request = equal_stages("auto", 8, 24, {18522, 18086, 9337}, 601);
  double previous = infinity;
  for (const double memory : {1, 3, 5, 8, 16}) {
    CAPTURE(memory);
    request.memory = memory;
    const Simulation run = simulation_of(request);
    CHECK(run.peak_activations <= memory);
    CHECK(run.step_time < previous);
    previous = run.step_time;
  }
}

TEST_CASE("auto prefers the simpler schedule on a tie") {
  CHECK(unwrap(make_plan(equal_stages("auto", 1, 8, {0.1, 0.7, 0.3}))).name == "1f1b");

  PlanRequest costless = equal_layers("auto", 3, 9);
  std::ranges::fill(costless.layers, LayerCost{});
  const Plan plan = unwrap(make_plan(costless));
  CHECK(plan.name == "1f1b");
  CHECK(plan.partition == Partition{3, 3, 3});
  CHECK(plan.simulation.bubble() == 0);
}

TEST_CASE("auto keeps to the placements that the layers or the partition allow") {
  CHECK(unwrap(make_plan(equal_layers("auto", 4, 7))).partition.size() == 4);
  PlanRequest request = equal_layers("auto", 2, 12);
  for (const Partition& given :
       {Partition{11, 1}, Partition{9, 1, 1, 1}, Partition{1, 1, 1, 1, 1, 7}, Partition(12, 1)}) {
    request.partition = given;
    CHECK(unwrap(make_plan(request)).partition == given);
  }
}

TEST_CASE("a plan for very many micro-batches is made from short runs") {
  PlanRequest request = equal_layers("auto", 4, 16);
  request.micro_batches = std::numeric_limits<int>::max();
  const Plan plan = unwrap(make_plan(request));
  CHECK(plan.simulation.bubble() < 1e-6);
  require_sound(plan.strategy, 10'000);
}

TEST_CASE("a schedule file wins over a name, and is partitioned like any other") {
  PlanRequest request = equal_layers("gpipe", 2, 9);
  request.schedule_text = write_schedule(unwrap(find_strategy("zb-v", 2)), 8);
  const Plan plan = unwrap(make_plan(request));
  CHECK(plan.name == "file");
  CHECK(plan.simulation.step_time == simulation_of(equal_layers("zb-v", 2, 9)).step_time);
  request.stages = 3;
  CHECK(refusal(request) == "the schedule file is for 2 stages, not 3");
}

TEST_CASE("an impossible request is refused with its figures") {
  CHECK(refusal(equal_layers("auto", 4, 3)) ==
        "4 stages need at least 4 layers, and the model has 3");
  CHECK_THAT(refusal(equal_layers("zb-v", 4, 7)), mentions("8 chunks, which need a layer each"));
  CHECK_THAT(refusal(equal_layers("zb", 2, 4)),
             mentions("1f1b, gpipe, zb-h1, interleaved, zb-v, dualpipe-v, and auto"));
  CHECK_THAT(refusal(equal_stages("1f1b", 0, 4)), mentions("stages, not 0"));
  CHECK_THAT(refusal(equal_stages("1f1b", 2, 0)), mentions("at least one micro-batch"));
  CHECK_THAT(refusal(equal_stages("1f1b", 2, 4, {1, -1, 1})), mentions("backward input time"));
  CHECK_THAT(refusal(equal_stages("1f1b", 2, 4, {}, infinity)), mentions("latency"));
  CHECK_THAT(refusal(equal_stages("auto", 4096, 1'000'000)), mentions("too large to simulate"));

  PlanRequest request = equal_layers("auto", 2, 6);
  SECTION("a partition") {
    request.partition = {3, 4};
    CHECK(refusal(request) == "the partition covers 3 + 4 = 7 layers, and the model has 6");
    request.partition = {6, 0};
    CHECK_THAT(refusal(request), mentions("at least one layer"));
    request.partition = {2, 2, 2};
    CHECK_THAT(refusal(request), mentions("3 chunks, which 2 stages cannot share equally"));
    request.schedule = "zb-v";
    CHECK_THAT(refusal(request), mentions("has 4 chunks, and the partition [2, 2, 2] has 3"));
  }
  SECTION("a memory") {
    request.memory = 0.9;
    CHECK(refusal(request) == "no schedule fits in a memory of 0.9; the least found is 1");
  }
  SECTION("a layer") {
    request.layers[4].activations = std::numeric_limits<double>::quiet_NaN();
    CHECK_THAT(refusal(request), mentions("layer 4: the size of the activations"));
  }
}
