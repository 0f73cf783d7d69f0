#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "base/result.hpp"
#include "schedule/schedule.hpp"

namespace headrace {

// A way to train on some number of stages: where the chunks go, and in what order a stage computes.
struct Strategy {
  Placement placement;
  // Serves any count from 0 up, in linear time. generate() adds transfers and the ending.
  std::function<Orders(int micro_batches)> orders;
  std::optional<int> most_in_flight;  // As in Schedule, however many micro-batches there are.
  int period = 1;                     // Long runs that differ by this many micro-batches end alike.
};

// The names of the fixed strategies, simplest first.
[[nodiscard]] std::span<const char* const> strategy_names();

// Refuses a pipeline that is empty or absurdly large.
Status check_size(int stages, int chunks_per_stage);

// The fixed strategy called `name`. Only "interleaved" heeds `chunks_per_stage`.
Result<Strategy> find_strategy(std::string_view name, int stages, int chunks_per_stage = 2);

// Makes sound orders for `round` micro-batches, at least one, serve any number. A shorter run
// leaves out the actions of the micro-batches that it lacks, on which no other micro-batch depends;
// a longer one goes through the orders again, a round at a time.
[[nodiscard]] Strategy repeating(Placement placement, Orders orders, int round);

// The same strategy, except that a run of more than `round` micro-batches goes a round at a time,
// and so needs no more memory than one round does.
[[nodiscard]] Strategy in_rounds(Strategy strategy, int round);

// The same strategy, except that a run of exactly `micro_batches` follows the sound orders given.
[[nodiscard]] Strategy with_special_case(Strategy strategy, int micro_batches, Orders orders);

[[nodiscard]] Schedule generate(const Strategy& strategy, Mode mode, int micro_batches);

}  // namespace headrace
