// Quantized weights, against plain ones that hold the same rounded values.
#include <cmath>

#include "models/chain.hpp"
#include "models/graph/initialise.hpp"
#include "models/hugging_face/first_values.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"
#include "models/problems.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

Description one_product(std::int64_t inputs, std::int64_t outputs, bool is_transposed) {
  return regression([&](Description& model) {
    unwrap(is_transposed ? model.add_projection("product", inputs, outputs, true)
                         : model.add_linear("product", inputs, outputs));
  });
}

// Takes each value to the nearest that its block can hold, by a search.
Reals rounded_by_search(Reals values, const spec::Quantized& weight) {
  const bool is_nf4 = weight.format == Quantization::nf4;
  const std::int64_t inputs = weight.inputs();
  const auto value_at = [&](std::int64_t index) -> double& {
    return values[weight.is_transposed ? index
                                       : index % inputs * weight.outputs() + index / inputs];
  };
  const std::int64_t block = is_nf4 ? 64 : inputs;
  for (std::int64_t first = 0; first < std::ssize(values); first += block) {
    const std::int64_t end = std::min(first + block, std::ssize(values));
    double largest = 0;
    for (std::int64_t index = first; index < end; ++index) {
      largest = std::max(largest, std::abs(value_at(index)));
    }
    for (std::int64_t index = first; index < end; ++index) {
      const double share = value_at(index) / largest;
      const auto distance = [&](float level) { return std::abs(level - share); };
      value_at(index) = largest * (is_nf4 ? std::ranges::min(nf4_levels, {}, distance)
                                          : std::round(127 * share) / 127);
    }
  }
  return values;
}

}  // namespace

TEST_CASE("a quantized product is that of its rounded weight, with the same bits on any threads") {
  struct Sizes {
    std::int64_t tokens, inputs, outputs;
  };
  const Sizes sizes =
      GENERATE(Sizes{5, 1, 1}, Sizes{7, 3, 5}, Sizes{2, 128, 64}, Sizes{3, 271, 261},
               Sizes{70, 320, 80}, Sizes{33, 59, 1061}, Sizes{9, 1061, 35});
  const Quantization format = GENERATE(Quantization::int8, Quantization::nf4);
  const bool is_transposed = GENERATE(false, true);
  CAPTURE(sizes.tokens, sizes.inputs, sizes.outputs, name_of(format), is_transposed);
  const Description plain = one_product(sizes.inputs, sizes.outputs, is_transposed);
  Problem problem(with_quantization(plain, format), sizes.tokens, 1);
  // Rounded already, so that no value lies so near a midpoint that fp32 takes the other side.
  problem.variables[0] =
      rounded_by_search(problem.variables[0], problem.model.parameters()[0].quantized.value());

  const Answer answer = Chain(problem.model, 1).evaluate(problem.example, problem.variables);
  const Answer expected = by_formula(plain, problem.example, problem.variables);
  CHECK(relative_distance(answer.predictions, expected.predictions) < 2e-6);

  const auto input_gradient = [&](const Description& model, int threads) {
    return Chain(model, threads).train(problem.example, problem.variables, {}).gradients.back();
  };
  const Reals gradient = input_gradient(problem.model, 1);
  CHECK(relative_distance(gradient, input_gradient(plain, 1)) < 2e-6);
  CHECK((input_gradient(problem.model, 3) == gradient));
}

TEST_CASE("a weight of several pieces is rounded as a whole, in either orientation") {
  constexpr std::int64_t inputs = 2051;
  constexpr std::int64_t outputs = 523;
  static_assert(inputs * outputs > values_quantized_at_once);
  const Quantization format = GENERATE(Quantization::int8, Quantization::nf4);
  const bool is_transposed = GENERATE(false, true);
  CAPTURE(name_of(format), is_transposed);
  const Model model{with_quantization(one_product(inputs, outputs, is_transposed), format)};
  const spec::Parameter& parameter = model.description.parameters()[0];
  const spec::Quantized& weight = parameter.quantized.value();
  CHECK(parameter.layout.bytes() ==
        (format == Quantization::nf4 ? 536'337 + 4 * 16'761 : (inputs + 4) * outputs));
  CHECK(model.description.parameter_count() == (inputs + 1) * outputs);

  ThreadPool pool(2);
  std::vector<float> values(inputs * outputs);
  initialise(parameter, 5, values, pool);
  const Reals expected = rounded_by_search({values.begin(), values.end()}, weight);

  std::vector<std::byte> held(parameter.layout.bytes());
  unwrap(make_first_values(model, 0, 5, held, pool));
  const std::span<const std::int64_t> shape = weight.plain.shape();
  (is_transposed ? best_kernels().expand : best_kernels().expand_transposed)(
      weight.rows_in(held.data()), Matrix::dense(values.data(), shape[0], shape[1]));
  std::int64_t others = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    others += std::abs(values[index] - expected[index]) <= 1e-6 * std::abs(expected[index]) ? 0 : 1;
  }
  // About three values in a million lie within fp32's rounding of one of int8's midpoints.
  CHECK(others < 10);
}

TEST_CASE("a quantized model keeps its embedding and head in f16") {
  const Description plain = small_llama({.width = 40});
  Problem problem(with_quantization(plain, Quantization::nf4, true), 1, GENERATE(3, 21));
  for (ParameterId id = 0; id < plain.parameters().size(); ++id) {
    if (const std::optional<spec::Quantized>& weight = problem.model.parameters()[id].quantized) {
      problem.variables[id] = rounded_by_search(problem.variables[id], *weight);
    }
  }
  CHECK(problem.model.parameters()[0].layout.dtype() == DType::f16);
  const Answer answer = Chain(problem.model, 2).evaluate(problem.example, problem.variables);
  const Answer expected = by_formula(plain, problem.example, problem.variables);
  CHECK(relative_distance(answer.predictions, expected.predictions) < 1e-5);
}

TEST_CASE("a weight that anything else reads too is not quantized") {
  const Description model = regression([](Description& described) {
    unwrap(described.add_positions("table", 4, 4));
    unwrap(described.add_projection("table", 4, 4, false));
    unwrap(described.add_linear("both", 4, 4));
    unwrap(described.add_projection("both", 4, 4, true));
    unwrap(described.add_linear("twice", 4, 4));
    unwrap(described.add_linear("twice", 4, 4));
  });
  const Description narrow = with_quantization(model, Quantization::int8);
  for (const spec::Parameter& parameter : narrow.parameters()) {
    CHECK(parameter.quantized.has_value() == (parameter.name == "twice.weight"));
  }
}
