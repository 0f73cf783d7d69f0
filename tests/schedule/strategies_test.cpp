// The fixed and the tailored strategies, and their simulation.
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "schedule/forecast.hpp"
#include "schedule/greedy.hpp"
#include "schedule/polish.hpp"
#include "schedule/support.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

long in_ten_thousandths(double share) { return std::lround(share * 10'000); }

Costs random_costs(Dice& dice, const Placement& placement) {
  Costs costs{.latency = dice.cost() / 4};
  for (int chunk = 0; chunk < placement.chunks(); ++chunk) {
    costs.chunks.push_back({dice.cost(), dice.cost(), dice.cost(), dice.cost()});
  }
  return costs;
}

// Runs an evaluation in which a cut holds at most two unreceived messages, and answers whether it
// ends.
bool ends_with_little_buffering(const Schedule& schedule) {
  std::vector<int> waiting(schedule.placement.chunks());
  std::vector<std::size_t> done(schedule.actions.size());
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (std::size_t stage = 0; stage < done.size(); ++stage) {
      if (done[stage] == schedule.actions[stage].size()) {
        continue;
      }
      const Action& action = schedule.actions[stage][done[stage]];
      const bool receives = action.kind == ActionKind::receive_activation;
      const bool sends = action.kind == ActionKind::send_activation;
      int& messages = waiting[action.chunk + (sends ? 1 : 0)];
      if ((receives && messages == 0) || (sends && messages == 2)) {
        continue;
      }
      messages += (sends ? 1 : 0) - (receives ? 1 : 0);
      ++done[stage];
      has_moved = true;
    }
  }
  return std::ranges::equal(done, schedule.actions, {}, {}, &std::vector<Action>::size);
}

// The most activations that wait between two chunks of one stage.
int most_handed_over(const Schedule& schedule) {
  const Placement& placement = schedule.placement;
  std::vector<int> forwards(placement.chunks());
  int most = 0;
  for (const std::vector<Action>& actions : schedule.actions) {
    for (const auto [kind, chunk, micro_batch] : actions) {
      forwards[chunk] += kind == ActionKind::forward ? 1 : 0;
      if (chunk + 1 < placement.chunks() && !placement.is_cut_after(chunk)) {
        most = std::max(most, forwards[chunk] - forwards[chunk + 1]);
      }
    }
  }
  return most;
}

}  // namespace

TEST_CASE("span bubbles are those of arXiv 2401.10241") {
  struct Row {
    int stages;
    int micro_batches;
    LayerCost cost;
    double latency;
    int chunks;
    std::array<long, 3> bubbles;
  };
  // The interleaved figures are above the paper's, whose script leaves out some dependencies.
  constexpr std::array schedules = {"1f1b", "zb-h1", "interleaved"};
  for (const Row& row : {Row{8, 24, {18522, 18086, 9337}, 601, 3, {2431, 1585, 1090}},
                         Row{8, 64, {29935, 29621, 19388}, 535, 4, {1091, 554, 328}},
                         Row{16, 64, {11307, 11254, 8101}, 379, 3, {2082, 1088, 878}},
                         Row{32, 96, {10419, 10207, 7715}, 408, 2, {2646, 1421, 1528}}}) {
    for (std::size_t index = 0; index < schedules.size(); ++index) {
      CAPTURE(row.stages, row.micro_batches, schedules[index]);
      PlanRequest request =
          equal_stages(schedules[index], row.stages, row.micro_batches, row.cost, row.latency);
      request.chunks_per_stage = row.chunks;
      CHECK(in_ten_thousandths(simulation_of(request).span_bubble()) == row.bubbles[index]);
    }
  }
}

TEST_CASE("zb-v and auto reach the paper's ZB-V at 1F1B's memory") {
  for (const char* schedule : {"zb-v", "auto"}) {
    const Simulation run =
        simulation_of(equal_stages(schedule, 16, 48, {28814, 28760, 19352}, 1610));
    CHECK(in_ten_thousandths(run.span_bubble()) <= 697);
    CHECK(run.peak_activations <= 16);
  }
}

TEST_CASE("with equal times, idle time and memory follow each schedule's formula") {
  for (int stages = 2; stages <= 9; ++stages) {
    const int micro_batches = 3 * stages;
    const double later = stages - 1;
    const auto check_figures = [&](const char* schedule, double idle, double peak) {
      CAPTURE(schedule, stages);
      const Simulation run = simulation_of(equal_stages(schedule, stages, micro_batches));
      CHECK(run.step_time == 3 * micro_batches + idle);
      CHECK(run.peak_activations == peak);
    };
    check_figures("gpipe", 3 * later, micro_batches);
    check_figures("1f1b", 3 * later, stages);
    check_figures("interleaved", 1.5 * later, stages + later / 2);
    check_figures("zb-h1", later, stages);
    check_figures("zb-v", later / 2, stages);
    check_figures("dualpipe-v", later / 2, stages + 0.5);
    CHECK(simulation_of(equal_stages("zb-v", stages, micro_batches)).span_bubble() == 0);
  }
}

TEST_CASE("latency delays messages between stages, and not those within one") {
  // One micro-batch crosses four cuts of a V on three stages, and the same four on its way back.
  CHECK(simulation_of(equal_stages("dualpipe-v", 3, 1, {2, 2, 0}, 100)).step_time == 812);
}

TEST_CASE("every fixed strategy is sound for any stages and micro-batches") {
  for (const char* name : strategy_names()) {
    const int most_chunks_per_stage = name == std::string("interleaved") ? 4 : 1;
    for (const int stages : {1, 2, 3, 4, 5, 6, 7, 8, 19}) {
      for (int chunks = 1; chunks <= most_chunks_per_stage; ++chunks) {
        CAPTURE(name, stages, chunks);
        const Strategy strategy = unwrap(find_strategy(name, stages, chunks));
        CHECK(strategy.most_in_flight.has_value() == (name != std::string("gpipe")));
        for (int micro_batches = 0; micro_batches <= 3 * stages + 2; ++micro_batches) {
          require_sound(strategy, micro_batches);
        }
      }
    }
  }
}

TEST_CASE("tailored and polished orders are sound and within their memory, on any placement") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Placement placement = dice.placement(dice.between(1, 6), dice.between(0, 8));
    const Costs costs = random_costs(dice, placement);
    const Tactics tactics{dice.between(0, 8) / 4.0, dice.between(4, 8) / 4.0,
                          dice.between(0, 4) / 4.0};
    const double least = peak_of(tailor(placement, costs, 0, tactics), costs, 1);
    const double memory = least * dice.between(2, 12) / 2;

    const Strategy strategy = tailor(placement, costs, memory, tactics);
    for (const int micro_batches : {0, 1, dice.between(2, 12), 60}) {
      require_sound(strategy, micro_batches);
      REQUIRE(fits(peak_of(strategy, costs, micro_batches), memory));
    }

    const int count = dice.between(1, 20);
    const Simulation before = simulate(placement, strategy.orders(count), costs);
    const std::optional<Orders> polished =
        polish(placement, strategy.orders(count), costs, {memory, before.longest_span}, 12);
    REQUIRE(polished);
    require_sound(with_special_case(strategy, count, *polished), count);
    const Simulation after = simulate(placement, *polished, costs);
    REQUIRE(fits(after.step_time, before.step_time));
    REQUIRE(fits(after.longest_span, before.longest_span));
    REQUIRE(fits(after.peak_activations, memory));
  }
}

TEST_CASE("polishing turns spare memory into a shorter step") {
  const Strategy strategy = unwrap(find_strategy("zb-h1", 4));
  const Costs costs{.chunks = std::vector<ChunkCost>(4, {2, 2, 1, 1})};
  const auto step_time = [&](double memory) {
    const Limits limits{memory, std::numeric_limits<double>::infinity()};
    const Orders orders =
        polish(strategy.placement, strategy.orders(12), costs, limits, 32).value();
    return simulate(strategy.placement, orders, costs).step_time;
  };
  CHECK(step_time(8) < step_time(4));
}

TEST_CASE("evaluation needs room for two messages at a cut, and one between a stage's chunks") {
  Dice dice(1);
  std::vector placements = {Placement::looped(40, 3), Placement::v_shaped(40)};
  for (int index = 0; index < 100; ++index) {
    placements.push_back(dice.placement(dice.between(1, 40), dice.between(0, 20)));
  }
  for (const Placement& placement : placements) {
    CAPTURE(placement.stage_of_chunk);
    const Schedule schedule = generate({placement}, Mode::evaluation, dice.between(90, 130));
    REQUIRE(message_of(check(schedule)) == "(no error)");
    REQUIRE(ends_with_little_buffering(schedule));
    REQUIRE(most_handed_over(schedule) <= 1);
  }
}

TEST_CASE("a forecast of a long run agrees with its simulation") {
  for (const char* name : strategy_names()) {
    const Strategy strategy = unwrap(find_strategy(name, 4));
    const Costs costs{std::vector<ChunkCost>(strategy.placement.chunks(), {5, 6, 4, 1}), 0.5};
    for (const int micro_batches : {1000, 1003}) {
      CAPTURE(name, micro_batches);
      const Simulation exact = simulate(strategy.placement, strategy.orders(micro_batches), costs);
      const Simulation guess = forecast(strategy, costs, micro_batches, 64);
      CHECK(guess.step_time == about(exact.step_time));
      CHECK(guess.longest_span == about(exact.longest_span));
      CHECK(guess.mean_work == about(exact.mean_work));
      CHECK(guess.peak_activations == about(exact.peak_activations));
    }
  }
}
