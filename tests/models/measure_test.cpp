// Measured costs. Times are compared only where they differ many times over.
#include "models/runtime/measure.hpp"

#include "models/kernels/devices.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

constexpr std::int64_t width = 64;

void add_mlp(Description& model, const std::string& name, std::int64_t inner) {
  unwrap(model.begin_residual(name));
  unwrap(model.add_linear(name + ".up", width, inner));
  unwrap(model.add_gelu());
  unwrap(model.add_linear(name + ".down", inner, width));
  unwrap(model.end_residual());
}

// An embedding, MLPs that are narrow, wide and narrow, and a head.
Description uneven_model() {
  Description model;
  unwrap(model.add_embedding("tokens", 50, width));
  unwrap(model.add_positions("positions", 32, width));
  add_mlp(model, "narrow", 32);
  add_mlp(model, "wide", 1024);
  add_mlp(model, "narrow again", 32);
  unwrap(model.add_head("tokens", 50, width));
  unwrap(model.add_loss(Loss::cross_entropy));
  return model;
}

Result<std::vector<LayerCosts>> measure_on_cpu(const Description& model, MicroBatchSize size,
                                               int threads) {
  return measure_layers(model, size, *make_cpu_backend(threads), threads);
}

}  // namespace

TEST_CASE("equal layers get equal costs, and a wider one gets more of each") {
  const int threads = GENERATE(1, 2);
  const std::vector<LayerCosts> costs = unwrap(measure_on_cpu(uneven_model(), {4, 32}, threads));
  REQUIRE(costs.size() == 5);
  const LayerCosts& narrow = costs[1];
  const LayerCosts& wide = costs[2];
  CHECK((narrow == costs[3]));
  CHECK(narrow.backward_weight_seconds > 0);
  CHECK(costs[0].backward_input_seconds > 0);
  CHECK(costs[0].backward_weight_seconds == 0);
  if (threads == 1) {  // On a busy machine, waking a thread can take longer than either layer.
    CHECK(wide.forward_seconds > 2 * narrow.forward_seconds);
    CHECK(wide.backward_input_seconds > 2 * narrow.backward_input_seconds);
    CHECK(wide.backward_weight_seconds > 2 * narrow.backward_weight_seconds);
  }
}

TEST_CASE("a layer's bytes follow from its shapes") {
  constexpr std::int64_t tokens = std::int64_t{4} * 32;
  const auto wide_on = [](const Footprint& footprint, bool keeps_copies) {
    return count_layer_bytes(uneven_model(), {4, 32}, footprint, keeps_copies).at(2);
  };
  // GELU's values and slopes. On the CPU each row is padded by a cache line.
  const LayerBytes on_cpu = wide_on(*make_cpu_footprint(1), true);
  CHECK(on_cpu.stash == 4 * tokens * (1040 + 1040));
  CHECK(on_cpu.output == 4 * tokens * width);
  CHECK(on_cpu.weight_copies == 0);

  const LayerBytes on_gpu = wide_on(*make_gpu_footprint(DType::bf16), true);
  CHECK(on_gpu.activations() == 2 * tokens * (1024 + 1024 + width));
  CHECK(on_gpu.weight_copies == 2 * (width * 1024) * 2);
  CHECK(wide_on(*make_gpu_footprint(DType::bf16), false).weight_copies == 0);
}

TEST_CASE("a layer that is too large to time is priced by a slice") {
  // The table and its gradient would take half a terabyte.
  constexpr std::int64_t classes = 1 << 26;
  Description model;
  unwrap(model.add_embedding("tokens", classes, 1024));
  unwrap(model.add_head("tokens", classes, 1024));
  unwrap(model.add_loss(Loss::cross_entropy));
  const LayerCosts head = unwrap(measure_on_cpu(model, {1, 8}, 1)).back();
  // It is charged in full: no core does its 10^12 operations in a tenth of a second.
  CHECK(head.backward_input_seconds > 0.1);
}

TEST_CASE("a huge micro-batch is timed on a part, and charged in full") {
  Description model;
  unwrap(model.add_linear("only", 8, 8));
  unwrap(model.add_loss(Loss::mean_squared_error));
  const LayerCosts small = unwrap(measure_on_cpu(model, {1'000, 1}, 1)).front();
  const LayerCosts huge = unwrap(measure_on_cpu(model, {1'000'000'000, 1}, 1)).front();
  CHECK(huge.forward_seconds > 100'000 * small.forward_seconds);

  // Nothing waits for the first layer's input gradient, so all its work is in the weight half.
  CHECK(small.backward_input_seconds == 0);
  CHECK(small.backward_weight_seconds > 0);
}

TEST_CASE("a size that cannot be measured is named") {
  const auto complaint = [](MicroBatchSize size) {
    return message_of(measure_on_cpu(uneven_model(), size, 1));
  };
  CHECK_THAT(complaint({0, 8}), mentions("0 rows of 8"));
  CHECK_THAT(complaint({2, -1}), mentions("2 rows of -1"));
  CHECK_THAT(complaint({std::int64_t{1} << 62, 8}), mentions("are not between"));
  CHECK_THAT(complaint({1, 33}), mentions("33 tokens, but the model has only 32 positions"));
}
