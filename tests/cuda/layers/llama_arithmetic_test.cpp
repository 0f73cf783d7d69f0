// Llama's operations, LoRA, packed samples, blocked losses and generating, on a GPU.
#include "cuda/layers/against_cpu.hpp"
#include "cuda/stand_in/cublas.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

// Attention alone, so that nothing else's rounding hides a key too many or too few.
Description bare_attention(const LlamaSizes& sizes) {
  return regression([&](Description& model) {
    const std::int64_t width = sizes.heads * sizes.head_width;
    unwrap(model.add_projection("in", 5, width, false));
    unwrap(model.begin_residual("attention"));
    std::vector<ValueId> parts;
    for (const std::string name : {"q", "k", "v"}) {
      unwrap(model.branch_from(layer_input));
      const std::int64_t heads = name == "q" ? sizes.heads : sizes.key_heads;
      unwrap(model.add_projection(name, width, heads * sizes.head_width, false));
      parts.push_back(model.current_value());
    }
    const double gentle_scale = 20.0 / static_cast<double>(width) / std::sqrt(sizes.head_width);
    unwrap(model.add_grouped_attention({parts[0], parts[1], parts[2], sizes.head_width,
                                        sizes.window, gentle_scale, sizes.dropout}));
    unwrap(model.end_residual());
  });
}

// The multiplications that cuBLAS is asked for.
std::int64_t products_in(const Problem& problem, DType dtype) {
  const std::int64_t before = stand_in::multiplications()->all;
  on_gpu(problem.model, dtype).train(problem.example, problem.variables, {});
  return stand_in::multiplications()->all - before;
}

}  // namespace

TEST_CASE("RMS norm, of whole rows and of heads") {
  NEED_GPU();
  for (const std::int64_t width : {3, 64, 1031}) {
    const auto norms = [&](Description& model) {
      unwrap(model.begin_residual("around"));
      unwrap(model.add_rms_norm("row", 3 * width, 1e-2));
      unwrap(model.add_rms_norm("head", width, 1e-2));
      unwrap(model.end_residual());
    };
    check_against_cpu(regression(norms), 2, width == 64 ? 50 : 5);
  }
}

TEST_CASE("rotary positions, in rows and in packed samples") {
  NEED_GPU();
  for (const std::int64_t head_width : {2, 22, 512}) {
    const auto rotary = [&](Description& model) {
      unwrap(model.add_projection("heads", 5, 3 * head_width, true));
      unwrap(model.add_rotary(rotary_frequencies(head_width, 50), 1.3));
    };
    check_against_cpu(regression(rotary), 2, 9);
    check_against_cpu(Problem(regression(rotary), {0, 3, 1, 0, 12, 0}));
  }
}

TEST_CASE("SwiGLU") {
  NEED_GPU();
  check_against_cpu(regression([](Description& model) { add_llama_mlp(model, {}); }), 3, 5);
}

TEST_CASE("grouped heads, windows and packed samples, in the fused kernels and out of them") {
  NEED_GPU();
  const LlamaSizes sizes = GENERATE(LlamaSizes{6, 2, 5, 3, 0.25}, LlamaSizes{2, 1, 64, 0, 0},
                                    LlamaSizes{4, 2, 8, 70, 0.25}, LlamaSizes{2, 1, 128, 0, 0},
                                    LlamaSizes{1, 1, 72, 2, 0.25}, LlamaSizes{1, 1, 136, 33, 0});
  CAPTURE(sizes.heads, sizes.head_width, sizes.window);
  check_against_cpu(bare_attention(sizes), 2, 37);
  check_against_cpu(Problem(bare_attention(sizes), {2, 0, 97, 1, 31, 3}));
}

TEST_CASE("a window and packed samples across several blocks of queries") {
  NEED_GPU();
  check_against_cpu(Problem(bare_attention({2, 1, 3, 19, 0.25}), {250, 9, 270}));
  check_against_cpu(Problem(bare_attention({2, 1, 8, 0, 0}), {3, 290, 7}));
}

TEST_CASE("no token sees beyond its window or its sample") {
  NEED_GPU();
  const std::int64_t head_width = GENERATE(5, 8, 128);
  constexpr std::int64_t window = 40;
  const Problem problem(bare_attention({1, 1, head_width, window}), {59, 75, 9});
  Chain gpu = on_gpu(problem.model, DType::bf16);
  const Reals before = gpu.evaluate(problem.example, problem.variables).predictions;
  for (const auto& [moved, end] : {std::pair{58, 59}, {63, 63 + window}}) {
    Variables variables = problem.variables;
    variables.back()[std::int64_t{5} * moved] += 2;
    const Reals after = gpu.evaluate(problem.example, variables).predictions;
    for (std::int64_t token = 0; token < problem.example.length; ++token) {
      CAPTURE(head_width, moved, token);
      const auto row = [&](const Reals& all) {
        return std::span(all).subspan(token * head_width, head_width);
      };
      CHECK(std::ranges::equal(row(before), row(after)) == (token < moved || token >= end));
    }
  }
}

TEST_CASE("heads of 128 are fused, and a window saves cuBLAS the scores outside it") {
  if (stand_in::multiplications() == nullptr) {
    SKIP("only the stand-in counts multiplications");
  }
  // Each projection takes three products.
  CHECK(products_in(Problem(bare_attention({1, 1, 128}), 1, 9), DType::bf16) ==
        std::int64_t{3} * 9 * (5 * 128 + 3 * 128 * 128));
  const auto products_for = [](std::int64_t window) {
    return products_in(Problem(bare_attention({1, 1, 1, window}), 1, 768), DType::f32);
  };
  CHECK(products_for(8) < products_for(0) * 0.55);
}

TEST_CASE("packed samples in GPT-2") {
  NEED_GPU();
  check_against_cpu(Problem(small_gpt2(0.2), {5, 0, 38, 1}));
}

TEST_CASE("a whole Llama, with its loss in blocks") {
  NEED_GPU();
  for (const std::int64_t block : {0, 7}) {
    check_against_cpu(Problem(small_llama(), {9, 14}), block);
  }
}

TEST_CASE("LoRA on a base in bf16") {
  NEED_GPU();
  for (const std::int64_t rank : {3, 16}) {
    const Lora lora{.rank = rank, .scale = 0.1, .dropout = 0.2};
    check_against_cpu(Problem(adapted(small_llama(), lora), {9, 14}), 8);
  }
  check_against_cpu(adapted(small_gpt2(0), {.rank = 3, .scale = 0.3}), 2, 7);
}

// In a first layer whose input is frozen, the others of attention's and SwiGLU's inputs then want
// no gradient.
TEST_CASE("an adapter that is trained alone gets the bits that it gets among all") {
  NEED_GPU();
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  for (const std::string module : {"q", "k", "v", "gate", "up"}) {
    const auto add_layer = module.size() == 1 ? add_llama_attention : add_llama_mlp;
    const Description layer = regression([&](Description& model) { add_layer(model, {2, 1, 16}); });
    const Problem problem(adapted(layer, {.rank = 2, .scale = 0.5}), 2, 5);
    Chain gpu = on_gpu(problem.model, dtype);
    Variables expected = gpu.train(problem.example, problem.variables, {}).gradients;
    Chain::Options options;
    for (std::size_t id = 0; id < expected.size(); ++id) {
      if (id + 1 == expected.size() ||
          !problem.model.parameters()[id].name.starts_with(module + ".lora")) {
        options.frozen.insert(id);
        std::ranges::fill(expected[id], 0);
      }
    }
    CAPTURE(to_string(dtype), module);
    CHECK(options.frozen.size() + 2 == expected.size());
    CHECK((gpu.train(problem.example, problem.variables, options).gradients == expected));
  }
}

TEST_CASE("a large base weight in bf16 is widened a piece at a time, or not at all") {
  NEED_GPU();
  constexpr std::int64_t inputs = 2051;
  constexpr std::int64_t outputs = 2125;
  const auto large = [](Description& model) {
    unwrap(model.add_projection("large", inputs, outputs, false));
  };
  const Problem problem(adapted(regression(large), {.rank = 1, .scale = 0.1}), 1, 1);
  const Reals expected =
      Chain(problem.model, 1).train(problem.example, problem.variables, {}).gradients.back();
  const stand_in::Controls* controls = stand_in::controls();
  const auto bytes_held = [&] { return controls != nullptr ? controls->counts().device_bytes : 0; };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Chain gpu = on_gpu(problem.model, dtype);
    const std::int64_t before = bytes_held();
    const Chain::Outcome outcome = gpu.train(problem.example, problem.variables, {});
    CHECK(relative_distance(outcome.gradients.back(), expected) < tolerance_for(dtype));
    // The chain holds the weight, and room for a gradient in f32.
    const std::int64_t piece_bytes = dtype == DType::f32 ? 16 << 20 : 0;
    CHECK(bytes_held() - before < 6 * inputs * outputs + piece_bytes + (1 << 19));
  }
}

TEST_CASE("a padding token's row gets no gradient from the look-up") {
  NEED_GPU();
  check_against_cpu(
      regression([](Description& model) { unwrap(model.add_embedding("tokens", 3, 32, 1)); }), 2,
      9);
}

TEST_CASE("generating with a cache predicts what the CPU does for a whole row") {
  NEED_GPU();
  for (const Description& model : {small_llama({.window = 5}), small_gpt2(0),
                                   adapted(small_llama({4, 2, 16}), {.rank = 3, .scale = 0.3})}) {
    const Problem problem(model, 1, 12);
    const Reals expected = Chain(model, 1).evaluate(problem.example, problem.variables).predictions;
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Reals predictions =
          on_gpu(model, dtype).generate(problem.example, problem.variables, 4);
      CHECK(relative_distance(predictions, expected) < tolerance_for(dtype));
    }
  }
}

// Fresh memory holds NaN, and a write outside an allocation ends the test.
TEST_CASE("offsets that make no sense are not followed") {
  NEED_GPU();
  for (const Description& model : {small_gpt2(0.1), small_llama({2, 1, 8, 0, 0.1})}) {
    Problem problem(model, {20, 20, 20, 10});
    for (const std::vector<std::int64_t>& offsets :
         {std::vector<std::int64_t>{-5'000'000'000, 69, 3, 5'000'000'000, 0},
          {70, 70, 70, 70, 70},
          {0, 0, 0, 0, 70}}) {
      problem.example.offsets = offsets;
      const Chain::Outcome outcome =
          on_gpu(model, DType::bf16).train(problem.example, problem.variables, {.dropout_key = 3});
      CHECK(std::isfinite(outcome.answer.loss));
    }
  }
}
