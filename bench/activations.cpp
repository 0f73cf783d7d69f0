// One rank of two stages that compute nothing, and only pass large tensors in lent memory.
// Usage: activations evaluate|train BYTES RUNS [KEY=VALUE...]. In training a gradient of the same
// size returns for each. Rank 0 prints the runs' times as JSON.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "bench/client.hpp"
#include "capi/entry/guard.hpp"

namespace {

using namespace headrace;
using namespace headrace::cli;

// Stands in for both layers. It writes only the end of a tensor, and reads little more.
class Relay {
 public:
  explicit Relay(std::int64_t elements) : elements_(elements) {}

  Status compute(headrace_work* work) {
    const bool is_first = headrace_work_layer(work) == 0;
    if (headrace_work_kind(work) != HEADRACE_WORK_FORWARD) {
      return is_first
                 ? verify(work, TRY(get<DLTensor>(headrace_work_output_gradient, work, nullptr)))
                 : stamp(work,
                         TRY(get<DLTensor>(headrace_work_allocate_input_gradient, work, nullptr)));
    }
    if (is_first) {
      return stamp(
          work, TRY(get<DLTensor>(headrace_work_allocate_output, work, nullptr, HEADRACE_DTYPE_F32,
                                  1, &elements_, HEADRACE_OUTPUT_DIFFERENTIABLE)));
    }
    const auto input = TRY(get<DLTensor>(headrace_work_input, work, nullptr));
    TRY(verify(work, input));
    return check(headrace_work_report_loss(work, 1, 1));
  }

 private:
  static constexpr float filler = 0.5F;

  static float mark_of(const headrace_work* work) {
    return static_cast<float>(headrace_work_micro_batch(work) + 1);
  }

  Status stamp(const headrace_work* work, const DLTensor& view) {
    const std::span values(static_cast<float*>(view.data), elements_);
    // Pages that were never written are all one page, which would be too quick to read.
    if (written_.insert(view.data).second) {
      std::ranges::fill(values, filler);
    }
    values.back() = mark_of(work);
    return {};
  }

  Status verify(const headrace_work* work, const DLTensor& view) const {
    const std::span values(static_cast<const float*>(view.data), elements_);
    if (values.front() != filler || values.back() != mark_of(work)) {
      return fail(Code::internal, "micro-batch {} arrived changed",
                  headrace_work_micro_batch(work));
    }
    return {};
  }

  std::int64_t elements_;
  std::set<const void*> written_;
};

headrace_error* compute(void* relay, headrace_work* work) {
  return capi::guarded([&] { return static_cast<Relay*>(relay)->compute(work); });
}

Status run(std::span<const std::string> arguments) {
  if (arguments.size() < 3 || (arguments[0] != "evaluate" && arguments[0] != "train")) {
    return fail(Code::argument, "usage: activations evaluate|train BYTES RUNS [KEY=VALUE...]");
  }
  const auto perform = arguments[0] == "train" ? headrace_engine_train : headrace_engine_evaluate;
  Relay relay(std::stoll(arguments[1]) / std::int64_t{sizeof(float)});
  const auto config = TRY(bench::make_config(arguments.subspan(3)));
  const auto world = TRY(make<headrace_world>(headrace_world_join, config.get()));
  bench::take_own_core(world.get());
  const auto graph = TRY(make<headrace_graph>(headrace_graph_new));
  for (const char* name : {"sender", "receiver"}) {
    TRY(check(headrace_graph_add_layer(graph.get(), name, 1, nullptr)));
  }
  const auto engine =
      TRY(make<headrace_engine>(headrace_engine_new, world.get(), config.get(), graph.get()));
  const std::int64_t micro_batches = headrace_engine_accumulation_steps(engine.get());
  const auto queue = TRY(make<headrace_queue>(headrace_queue_new, micro_batches));

  std::vector<double> seconds(std::stoul(arguments[2]));
  for (double& taken : seconds) {
    TRY(bench::push_empty(queue.get(), micro_batches));
    taken = TRY(bench::time_on_all_ranks(world.get(), [&] {
      return check(perform(engine.get(), queue.get(), micro_batches, 0, compute, &relay, nullptr));
    }));
  }
  if (headrace_world_rank(world.get()) == 0) {
    fmt::print("{}\n", seconds);
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) { return bench::run_main(argc, argv, run); }
