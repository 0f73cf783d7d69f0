// Unequal stages and links that take time, in the simulator and in the search.
#include <limits>

#include "schedule/dependencies.hpp"
#include "schedule/overheads.hpp"
#include "schedule/step_parts.hpp"
#include "schedule/support.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

Hardware machines_joined_by(std::vector<int> machines, LinkSpeed within, LinkSpeed between) {
  const int count = std::ranges::max(machines) + 1;
  Hardware hardware{.machines = std::move(machines)};
  for (int machine = 0; machine < count; ++machine) {
    hardware.links.emplace_back(count, between)[machine] = within;
  }
  return hardware;
}

void connect_stages(PlanRequest& request, const Hardware& hardware, std::vector<double> bytes) {
  request.overheads = std::make_shared<const Overheads>(
      Wiring(hardware, RankGrid::in_own_order(request.stages, 1), ReplicaPattern::all_to_all),
      Overheads::CutBytes{std::move(bytes)});
}

// Always performs the computation that can end soonest, so that messages are sent in order of time.
double replay_in_order_of_time(const Placement& placement, Orders orders, const Costs& costs) {
  std::map<std::tuple<bool, int, int>, double> arrivals;
  std::vector<double> clocks(placement.stages);
  std::vector<double> links(costs.links);
  const auto end_of_next = [&](int stage) {
    constexpr double never = std::numeric_limits<double>::infinity();
    if (orders[stage].empty()) {
      return never;
    }
    const auto [kind, chunk, micro_batch] = orders[stage].front();
    const auto input = arrivals.find({kind == ActionKind::forward, chunk, micro_batch});
    const double arrival = input == arrivals.end() ? never : input->second;
    const bool waits = waits_for_message(placement, orders[stage].front());
    return std::max(clocks[stage], waits ? arrival : 0) + costs.chunks[chunk].time_of(kind);
  };
  while (!std::ranges::all_of(orders, &Orders::value_type::empty)) {
    int stage = 0;
    for (int other = 1; other < placement.stages; ++other) {
      stage = end_of_next(other) < end_of_next(stage) ? other : stage;
    }
    clocks[stage] = end_of_next(stage);
    const auto [kind, chunk, micro_batch] = orders[stage].front();
    orders[stage].erase(orders[stage].begin());
    const bool is_forward = kind == ActionKind::forward;
    const int cut = is_forward ? chunk + 1 : chunk;
    if (kind != ActionKind::backward_weight && placement.is_cut_before(cut)) {
      const Crossing& crossing = costs.crossings[cut];
      const Passage& passage = is_forward ? crossing.activations : crossing.gradients;
      links[passage.link] = std::max(links[passage.link], clocks[stage]) + passage.duration;
      arrivals[{is_forward, is_forward ? chunk + 1 : chunk - 1, micro_batch}] =
          links[passage.link] + passage.latency;
    }
  }
  return std::ranges::max(clocks);
}

}  // namespace

TEST_CASE("messages queue on a link, and its latency comes after", "[hardware]") {
  PlanRequest request = equal_stages("gpipe", 2, 3, {1, 1, 0});
  connect_stages(request, machines_joined_by({0, 1}, {}, {0.5, 100}), {200});
  const Plan plan = unwrap(make_plan(request));
  // Activations arrive at 3.5, 5.5 and 7.5. Gradients leave from 9.5, and arrive at 12, 14 and 16.
  CHECK(plan.simulation.step_time == 17);

  const StepParts parts = StepParts::of(plan.strategy, plan.costs, 3, plan.simulation);
  CHECK(parts.times == std::array<double, 6>{6, 2, 9, 0, 0, 0});
  CHECK(parts.limit() == StepPart::link);
  REQUIRE(parts.links.size() == 2);
  CHECK(parts.links[1].from_stage == 1);
  CHECK(parts.links[1].bytes == 600);
  CHECK(parts.links[1].busy_time == 6);
}

TEST_CASE("on TCP a large message waits for those that come the other way", "[hardware]") {
  const auto step_with = [](double bytes) {
    PlanRequest request = equal_stages("1f1b", 2, 2, {1, 1, 0});
    connect_stages(request, machines_joined_by({0, 1}, {}, {0, bytes / 10}), {bytes});
    return unwrap(make_plan(request)).simulation.step_time;
  };
  // Activations arrive at 11 and 21, and gradients are ready at 13 and 23.
  CHECK(step_with(100) == about(13 + 20 + 1));
  CHECK(step_with(1e6) == about(21 + 20 + 1));
  CHECK(step_with(1e11) == about(13 + 20 + 1));
}

TEST_CASE("stages that share a link take it in order of time", "[hardware]") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    for (const char* schedule : strategy_names()) {
      CAPTURE(seed, schedule);
      Dice dice(seed);
      const auto time = [&] { return std::sqrt(dice.between(1, 1'000'000)); };
      const Strategy strategy = unwrap(find_strategy(schedule, dice.between(2, 4)));
      Costs costs{.links = 2};
      const auto passage = [&] {
        return Passage{.link = dice.between(0, 1), .duration = time(), .latency = time()};
      };
      for (int chunk = 0; chunk < strategy.placement.chunks(); ++chunk) {
        costs.chunks.push_back({time(), time(), time()});
        costs.crossings.push_back({passage(), passage()});
      }
      const Orders orders = strategy.orders(dice.between(1, 9));
      REQUIRE(simulate(strategy.placement, orders, costs).step_time ==
              about(replay_in_order_of_time(strategy.placement, orders, costs)));
    }
  }
}

TEST_CASE("the ranks of a machine share its way out", "[hardware]") {
  const Hardware hardware = machines_joined_by({0, 0, 1, 1}, {1, 1000}, {5, 10});
  const Wiring by_stage(hardware, {{0, 1, 2, 3}, 2}, ReplicaPattern::all_to_all);
  CHECK(by_stage.between(0, 1, 100).duration == about(20));
  CHECK(by_stage.between(0, 1, 100, 0.5).duration == about(10));
  CHECK(by_stage.between(0, 1, 100).latency == 5);
  CHECK(by_stage.between(0, 1, 1e6).latency == 15);
  CHECK(by_stage.between(0, 1, 100).link != by_stage.between(1, 0, 100).link);
  CHECK(by_stage.among_replicas(0, 100).duration == about(0.05));

  const Wiring by_replica(hardware, {{0, 2, 1, 3}, 2}, ReplicaPattern::all_to_all);
  CHECK(by_replica.between(0, 1, 100, 0.5).duration == about(0.1));
  CHECK(by_replica.among_replicas(0, 100).duration == about(5));
  CHECK(by_replica.among_replicas(0, 100).link == by_replica.among_replicas(1, 100).link);

  // Two ranks each send two quarters away; or the ring's three quarters leave once.
  const RankGrid one_stage = RankGrid::in_own_order(1, 4);
  CHECK(Wiring(hardware, one_stage, ReplicaPattern::all_to_all).among_replicas(0, 100).duration ==
        about(10));
  CHECK(Wiring(hardware, one_stage, ReplicaPattern::ring).among_replicas(0, 100).duration ==
        about(7.5));
}

TEST_CASE("a small pipeline on unequal hardware gets the best cuts of any", "[hardware]") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    for (const char* schedule : strategy_names()) {
      CAPTURE(seed, schedule);
      Dice dice(seed);
      PlanRequest request{.stages = dice.between(2, 3),
                          .micro_batches = dice.between(1, 8),
                          .layers = dice.layers(9),
                          .schedule = schedule};
      std::vector<int> machines;
      for (int stage = 0; stage < request.stages; ++stage) {
        request.speeds.push_back(dice.between(1, 12) / 4.0);
        machines.push_back(stage % 2);
      }
      std::vector<double> bytes(9);
      std::ranges::generate(bytes, [&] { return dice.cost() * (seed % 2); });
      connect_stages(request, machines_joined_by(machines, {}, {1, 0.5}), bytes);
      require_best_partition(request);
    }
  }
}

TEST_CASE("a long pipeline over slow links is cut where it is narrow", "[hardware]") {
  PlanRequest request{
      .stages = 8, .micro_batches = 32, .layers = std::vector<LayerCost>(80, {1, 1, 1})};
  const Partition narrows = {13, 6, 14, 7, 13, 7, 14, 6};
  std::vector<double> bytes;
  for (const int layers : narrows) {
    bytes.insert(bytes.end(), layers, 500);
    bytes.back() = 1;
  }
  connect_stages(request, machines_joined_by({0, 1, 2, 3, 4, 5, 6, 7}, {}, {0, 1}), bytes);
  const Plan plan = unwrap(make_plan(request));
  CHECK(plan.partition == narrows);
  require_sound(plan.strategy, 32);
}

TEST_CASE("over a slow link auto crosses it once, and keeps it busy", "[hardware]") {
  PlanRequest request = equal_stages("auto", 2, 16);
  const Plan unaware = unwrap(make_plan(request));
  REQUIRE(unaware.strategy.placement.chunks() == 4);
  connect_stages(request, machines_joined_by({0, 1}, {}, {0, 1}), {4});
  const Plan plan = unwrap(make_plan(request));
  CHECK(plan.strategy.placement.chunks() == 2);
  // A forward, 16 activations, the last one's turn, its gradient, and a backward.
  CHECK(plan.simulation.step_time == 1 + 16 * 4 + 2 + 4 + 2);
}
