// One replica of a model that is a single parameter, so that no backward hides its reduction.
// Usage: all_reduce ELEMENTS STEPS [KEY=VALUE...]. Each rank prints its reductions' times as JSON.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/deadline.hpp"
#include "bench/client.hpp"
#include "capi/entry/guard.hpp"

namespace {

using namespace headrace;
using namespace headrace::cli;

constexpr const char* parameter = "weight";

struct Replica {
  headrace_world* world = nullptr;
  std::int64_t elements = 0;
  Deadline::Clock::time_point reduction_began;

  Status compute(headrace_work* work) {
    if (headrace_work_kind(work) == HEADRACE_WORK_FORWARD) {
      return check(headrace_work_report_loss(work, 1, 1));
    }
    const auto view = TRY(get<DLTensor>(headrace_work_parameter_gradient, work, parameter));
    const double gradient = (headrace_world_rank(world) + 1) * headrace_work_loss_factor(work);
    std::fill_n(static_cast<float*>(view.data), elements, static_cast<float>(gradient));
    TRY(check(headrace_world_barrier(world)));
    reduction_began = Deadline::Clock::now();
    return {};
  }

  // Each element's mean over the replicas is that of 1, 2 and so on.
  [[nodiscard]] Status verify(const headrace_result* result) const {
    const double mean = (headrace_world_size(world) + 1) / 2.0;
    const double expected = mean * std::sqrt(static_cast<double>(elements));
    const double norm = headrace_result_gradient_norm(result);
    if (std::abs(norm - expected) <= 1e-6 * expected) {
      return {};
    }
    return fail(Code::internal, "the gradient's norm is {}, and should be {}", norm, expected);
  }
};

headrace_error* compute(void* replica, headrace_work* work) {
  return capi::guarded([&] { return static_cast<Replica*>(replica)->compute(work); });
}

// All the time from the end of the backward to the end of the run, but for the norm and the update.
Result<double> time_reduction(Replica& replica, headrace_engine* engine, headrace_queue* queue) {
  TRY(bench::push_empty(queue, 1));
  const double before = TRY(get<double>(headrace_engine_timer, engine, "step"));
  const auto result =
      TRY(make<headrace_result>(headrace_engine_train, engine, queue, 1, 0U, compute, &replica));
  const Seconds elapsed = Deadline::Clock::now() - replica.reduction_began;
  const double after = TRY(get<double>(headrace_engine_timer, engine, "step"));
  TRY(replica.verify(result.get()));
  return elapsed.count() - (after - before) / 1e3;
}

Status run(std::span<const std::string> arguments) {
  if (arguments.size() < 2) {
    return fail(Code::argument, "usage: all_reduce ELEMENTS STEPS [KEY=VALUE...]");
  }
  const auto config = TRY(bench::make_config(arguments.subspan(2)));
  TRY(check(headrace_config_set(config.get(), "wall_clock_breakdown", "true")));
  TRY(check(headrace_config_set(config.get(), "headrace.print_log", "false")));
  const auto world = TRY(make<headrace_world>(headrace_world_join, config.get()));
  Replica replica{.world = world.get(), .elements = std::stoll(arguments[0])};
  const auto graph = TRY(make<headrace_graph>(headrace_graph_new));
  TRY(check(headrace_graph_add_layer(graph.get(), "layer", 1, nullptr)));
  TRY(check(headrace_graph_add_parameter(graph.get(), 0, parameter, HEADRACE_DTYPE_F32, 1,
                                         &replica.elements, 0)));
  const auto engine =
      TRY(make<headrace_engine>(headrace_engine_new, world.get(), config.get(), graph.get()));
  const auto queue = TRY(make<headrace_queue>(headrace_queue_new, 1));

  // The first run's `step` also holds the setting up, so that run cannot be timed.
  TRY(time_reduction(replica, engine.get(), queue.get()));
  std::vector<double> seconds(std::stoul(arguments[1]));
  for (double& taken : seconds) {
    taken = TRY(time_reduction(replica, engine.get(), queue.get()));
  }
  fmt::print("{}\n", seconds);
  return check(headrace_world_barrier(world.get()));
}

}  // namespace

int main(int argc, char** argv) { return bench::run_main(argc, argv, run); }
