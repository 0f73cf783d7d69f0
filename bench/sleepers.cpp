// One rank of a pipeline whose layers only sleep, so that many ranks fit on few cores and a step's
// time is the schedule's and the engine's alone. Each stage has two layers.
// Usage: sleepers MILLISECONDS STEPS [KEY=VALUE...], where a layer's forward and each half of its
// backward take that long. Each rank prints one line of JSON.
#include <fmt/ranges.h>

#include <thread>
#include <vector>

#include "base/deadline.hpp"
#include "bench/client.hpp"
#include "capi/entry/guard.hpp"

namespace {

using namespace headrace;
using namespace headrace::cli;

constexpr std::int64_t elements = 4096;        // Of what passes between layers.
constexpr std::int64_t stash_bytes = 1 << 20;  // What a layer holds for its backward.

struct Sleeper {
  Seconds cost{};
  int layers = 0;
};

Status fill(const Sleeper& sleeper, headrace_work* work) {
  DLTensor view{};
  if (headrace_work_kind(work) != HEADRACE_WORK_FORWARD) {
    const bool gives_gradient =
        headrace_work_kind(work) != HEADRACE_WORK_BACKWARD_WEIGHT && headrace_work_layer(work) > 0;
    return gives_gradient ? check(headrace_work_allocate_input_gradient(work, nullptr, &view))
                          : Status();
  }
  TRY(check(
      headrace_work_allocate_stash(work, nullptr, HEADRACE_DTYPE_U8, 1, &stash_bytes, &view)));
  if (headrace_work_layer(work) + 1 == sleeper.layers) {
    return check(headrace_work_report_loss(work, 1, 1));
  }
  return check(headrace_work_allocate_output(work, nullptr, HEADRACE_DTYPE_F32, 1, &elements,
                                             HEADRACE_OUTPUT_DIFFERENTIABLE, &view));
}

headrace_error* compute(void* context, headrace_work* work) {
  const auto& sleeper = *static_cast<const Sleeper*>(context);
  const int halves = headrace_work_kind(work) == HEADRACE_WORK_BACKWARD ? 2 : 1;
  std::this_thread::sleep_for(halves * sleeper.cost);
  return capi::guarded([&] { return fill(sleeper, work); });
}

Result<Owned<headrace_graph>> make_graph(const Sleeper& sleeper) {
  // With no sleep the plan should still be that of equal layers.
  const double cost = std::max(sleeper.cost.count(), 1e-6);
  Owned<headrace_graph> graph = TRY(make<headrace_graph>(headrace_graph_new));
  for (int layer = 0; layer < sleeper.layers; ++layer) {
    TRY(check(headrace_graph_add_layer(graph.get(), "sleeper", 1, nullptr)));
    TRY(check(headrace_graph_set_layer_costs(graph.get(), layer, cost, cost, cost, stash_bytes)));
    TRY(check(headrace_graph_split_backward(graph.get(), layer)));
  }
  return graph;
}

Status run(std::span<const std::string> arguments) {
  if (arguments.size() < 2) {
    return fail(Code::argument, "usage: sleepers MILLISECONDS STEPS [KEY=VALUE...]");
  }
  const auto config = TRY(bench::make_config(arguments.subspan(2)));
  TRY(check(headrace_config_set(config.get(), "optimizer.type", "SGD")));
  TRY(check(headrace_config_set(config.get(), "train_micro_batch_size_per_gpu", "1")));
  const auto world = TRY(make<headrace_world>(headrace_world_join, config.get()));
  Sleeper sleeper{.cost = std::chrono::milliseconds(std::stoi(arguments[0])),
                  .layers = 2 * headrace_world_size(world.get())};
  const auto graph = TRY(make_graph(sleeper));
  const auto engine =
      TRY(make<headrace_engine>(headrace_engine_new, world.get(), config.get(), graph.get()));
  const std::int64_t micro_batches = headrace_engine_accumulation_steps(engine.get());
  const auto queue = TRY(make<headrace_queue>(headrace_queue_new, micro_batches));

  std::vector<double> seconds;
  for (auto began = Deadline::Clock::now(); seconds.size() < std::stoul(arguments[1]);) {
    TRY(bench::push_empty(queue.get(), micro_batches));
    TRY(check(headrace_engine_train(engine.get(), queue.get(), micro_batches, 0, compute, &sleeper,
                                    nullptr)));
    const auto now = Deadline::Clock::now();
    seconds.push_back(Seconds(now - std::exchange(began, now)).count());
  }
  fmt::print(R"({{"rank": {}, "expected_seconds": {}, "seconds": {}, "pool_bytes": {}}})"
             "\n",
             headrace_world_rank(world.get()), headrace_engine_expected_seconds(engine.get()),
             seconds, TRY(get<std::int64_t>(headrace_engine_counter, engine.get(), "pool_bytes")));
  return check(headrace_world_barrier(world.get()));
}

}  // namespace

int main(int argc, char** argv) { return bench::run_main(argc, argv, run); }
