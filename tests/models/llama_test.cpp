// Llama's operations, LoRA, packed samples, blocked losses and generating.
#include <map>

#include "models/gradient_checks.hpp"
#include "models/runtime/sampling.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

TEST_CASE("RMS norm, of whole rows and of heads") {
  for (const std::int64_t width : {3, 21, 139}) {
    const auto norms = [&](Description& model) {
      unwrap(model.add_rms_norm("row", 3 * width, 1e-2));
      unwrap(model.add_rms_norm("head", width, 1e-2));
    };
    check_against_formula(regression(norms), 5, 7);
  }
}

TEST_CASE("rotary positions") {
  for (const std::int64_t head_width : {2, 22, 64}) {
    const auto rotary = [&](Description& model) {
      unwrap(model.add_projection("heads", 5, 3 * head_width, true));
      unwrap(model.add_rotary(rotary_frequencies(head_width, 50), 1.3));
    };
    check_against_formula(regression(rotary), 2, 19);
    check_against_formula(Problem(regression(rotary), {3, 1, 0, 12}));
  }
}

TEST_CASE("SwiGLU, also of one value with itself") {
  check_against_formula(regression([](Description& model) { add_llama_mlp(model, {}); }), 3, 5);
  const auto itself = [](Description& model) {
    unwrap(model.begin_residual("both"));
    unwrap(model.add_projection("only", 19, 19, true));
    unwrap(model.add_gelu());
    unwrap(model.add_swiglu(model.current_value(), model.current_value()));
    unwrap(model.add_swiglu(model.current_value(), layer_input));
    unwrap(model.end_residual());
  };
  check_against_formula(regression(itself), 3, 5);
}

TEST_CASE("attention with grouped heads, windows and packed samples") {
  const LlamaSizes sizes = GENERATE(LlamaSizes{1, 1, 2}, LlamaSizes{6, 2, 10, 3},
                                    LlamaSizes{3, 3, 6, 16}, LlamaSizes{4, 1, 18, 21});
  CAPTURE(sizes.heads, sizes.window);
  const auto attention = [&](Description& model) { add_llama_attention(model, sizes); };
  check_against_formula(regression(attention), 2, 17);
  check_against_formula(Problem(regression(attention), {1, 53, 0, 16}));
}

TEST_CASE("attention whose queries, keys and values are one value") {
  const auto same = [](Description& model) {
    unwrap(model.begin_residual("same"));
    unwrap(model.add_projection("all", 6, 6, false));
    const ValueId all = model.current_value();
    unwrap(model.add_grouped_attention({all, all, all, 3}));
    unwrap(model.end_residual());
  };
  check_against_formula(regression(same), 2, 9);
}

TEST_CASE("packed samples in GPT-2") {
  check_against_formula(Problem(small_gpt2(0), {5, 0, 38, 1}));
}

TEST_CASE("a whole Llama, with its loss in blocks") {
  for (const std::int64_t block : {0, 7, 100}) {
    check_against_formula(Problem(small_llama(), {9, 14}), block);
  }
}

TEST_CASE("LoRA on a base in bf16, on all projections or on a few") {
  const Lora lora{.rank = 3, .scale = 0.3};
  check_against_formula(Problem(adapted(small_llama(), lora), {9, 14}), 8);
  check_against_formula(adapted(small_llama(), lora), 1, 3);
  check_against_formula(adapted(small_gpt2(0), lora), 2, 7);
  for (const char* only : {"q", "v", "up"}) {
    check_against_formula(adapted(small_llama(), {.rank = 2, .scale = 0.5, .modules = {only}}), 2,
                          5);
  }
}

TEST_CASE("a large base weight in bf16, for one token and for many") {
  const auto large = [](Description& model) {
    unwrap(model.add_projection("large", 499, 1061, false));
  };
  for (const std::int64_t tokens : {1, 67}) {
    check_against_formula(adapted(regression(large), {.rank = 2, .scale = 0.1}), tokens, 1);
  }
}

TEST_CASE("a packed sample has the masks that it would have in a row of its own") {
  const Description model = adapted(small_llama({.window = 20, .dropout = 0.2}),
                                    {.rank = 3, .scale = 0.3, .dropout = 0.3});
  Problem problem(model, 3, 41);
  const Chain::Options options{.dropout_key = 11};
  Chain chain(problem.model, 2);
  const Chain::Outcome in_rows = chain.train(problem.example, problem.variables, options);
  CHECK(in_rows.answer.loss != chain.train(problem.example, problem.variables, {}).answer.loss);
  const auto slopes = measure_slopes(problem, 2e-3, [&](const Variables& moved) {
    return chain.train(problem.example, moved, options).answer.loss;
  });
  check_slopes(slopes, in_rows.gradients, 1, 1e-2);

  Example packed = problem.example;
  packed.samples = 1;
  packed.length = 123;
  packed.offsets = {0, 41, 82, 123};
  CHECK((chain.train(packed, problem.variables, options).gradients == in_rows.gradients));
}

TEST_CASE("a padding token's row gets no gradient from the look-up") {
  const auto gradient_with = [](std::optional<std::int64_t> padding) {
    const Problem problem(regression([&](Description& model) {
                            unwrap(model.add_embedding("tokens", 3, 2, padding));
                          }),
                          2, 9);
    return Chain(problem.model, 1).train(problem.example, problem.variables, {}).gradients[0];
  };
  Reals expected = gradient_with(std::nullopt);
  CHECK(expected[2] != 0);
  expected[2] = expected[3] = 0;
  CHECK(gradient_with(1) == expected);
}

TEST_CASE("a forward keeps only what its backward reads and cannot cheaply compute again") {
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  const LlamaSizes sizes{.width = 48, .inner_width = 112};
  const auto floats_kept = [&](const Description& model) {
    return Layer(model, 2, *backend).stash_size(1, true) / std::int64_t{sizeof(float)};
  };
  // The norm's scale takes a cache line, as does each adapter's narrow product.
  CHECK(floats_kept(small_llama(sizes)) == 16 + 2 * 112);
  CHECK(floats_kept(adapted(small_llama(sizes), {.rank = 4})) == 4 * 16 + 2 * 112);
  CHECK(floats_kept(adapted(small_llama(sizes), {.rank = 4, .modules = {"q"}})) == 16 + 2 * 112);
}

TEST_CASE("generating with a cache predicts what a whole row does") {
  for (const Description& model : {small_llama(), small_llama({.window = 5}), small_gpt2(0),
                                   adapted(small_llama(), {.rank = 3, .scale = 0.3})}) {
    const Problem problem(model, 1, 23);
    const Reals expected =
        by_formula(problem.model, problem.example, problem.variables).predictions;
    for_each_instruction_set([&] {
      for (const std::int64_t prompt : {1, 9}) {
        Chain chain(problem.model, 2);
        CHECK(relative_distance(chain.generate(problem.example, problem.variables, prompt),
                                expected) < 2e-6);
      }
    });
  }
}

TEST_CASE("tokens are drawn as their probabilities say, within the nucleus") {
  const std::vector logits{2 * std::log(0.15F), 2 * std::log(0.5F), 2 * std::log(0.05F),
                           2 * std::log(0.3F)};
  const auto shares = [&](double top_p) {
    constexpr int draws = 20'000;
    std::vector<double> found(logits.size());
    for (int draw = 0; draw < draws; ++draw) {
      found.at(
          choose_token(logits, {.temperature = 2, .top_p = top_p, .seed = 5}, draw).value_or(-1)) +=
          1.0 / draws;
    }
    return found;
  };
  CHECK(relative_distance(shares(1), {0.15, 0.5, 0.05, 0.3}) < 0.02);
  CHECK(relative_distance(shares(0.6), {0, 0.625, 0, 0.375}) < 0.02);
  CHECK(choose_token(logits, {}, 0) == 1);
  CHECK(!choose_token(std::vector{1.0F, NAN}, {}, 0));
}
