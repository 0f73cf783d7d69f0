// The layers' arithmetic, on every instruction set that this CPU has.
#include <cmath>
#include <map>

#include "models/gradient_checks.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

TEST_CASE("linear and mean squared error") {
  const auto linear = [](Description& model) { unwrap(model.add_linear("linear", 37, 53)); };
  check_against_formula(regression(linear), 1, 1);
  check_against_formula(regression(linear), 7, 1);
  check_against_formula(regression(linear), 5, 15);  // Enough tokens to pack the weight.
}

TEST_CASE("products of a token or two, with whole vectors and a tail") {
  const auto tiny = [](Description& model) {
    unwrap(model.add_linear("linear", 19, 21));
    unwrap(model.add_head("head", 18, 21));
  };
  check_against_formula(regression(tiny), 1, 1);
  check_against_formula(regression(tiny), 2, 1);
}

TEST_CASE("products that are split into tiles") {
  const auto wide = [](Description& model) {
    unwrap(model.add_linear("linear", 67, 91));
    unwrap(model.add_gelu());
  };
  check_against_formula(regression(wide), 531, 1);
}

TEST_CASE("a weight that is too large to pack") {
  const auto large = [](Description& model) { unwrap(model.add_linear("linear", 499, 1061)); };
  check_against_formula(regression(large), 67, 1);
}

TEST_CASE("a large weight's transpose, and one that is too deep to transpose the activations for") {
  const auto large = [](Description& model) { unwrap(model.add_head("head", 1061, 499)); };
  const auto deep = [](Description& model) { unwrap(model.add_head("head", 65, 8209)); };
  check_against_formula(regression(large), 67, 1);
  check_against_formula(regression(deep), 64, 1);
}

TEST_CASE("layer norm") {
  for (const std::int64_t width : {3, 21, 139}) {
    check_against_formula(
        regression([&](Description& model) { unwrap(model.add_layer_norm("norm", width, 1e-2)); }),
        5, 7);
  }
}

TEST_CASE("GELU, before and after another operation") {
  const auto around = [](Description& model) {
    unwrap(model.add_gelu());
    unwrap(model.add_layer_norm("norm", 35, 1e-5));
    unwrap(model.add_gelu());
  };
  check_against_formula(regression(around), 3, 3);
}

TEST_CASE("attention") {
  struct Sizes {
    std::int64_t heads, head_width, length;
  };
  for (const Sizes sizes : {Sizes{1, 1, 1}, Sizes{3, 5, 7}, Sizes{2, 16, 32}, Sizes{1, 83, 85}}) {
    const auto attention = [&](Description& model) {
      unwrap(model.add_positions("positions", sizes.length, 3 * sizes.heads * sizes.head_width));
      unwrap(model.add_attention(sizes.heads, 0, 0));
    };
    check_against_formula(regression(attention), 2, sizes.length);
  }
}

TEST_CASE("embedding, head and cross-entropy") {
  for (const std::int64_t vocabulary : {5, 1031}) {
    for (const char* head : {"tokens", "untied"}) {
      const auto lookup = [&](Description& model) {
        unwrap(model.add_embedding("tokens", vocabulary, 7));
        unwrap(model.add_head(head, vocabulary, 7));
      };
      check_against_formula(composed(Loss::cross_entropy, lookup), 2, 9);
    }
  }
}

TEST_CASE("a residual connection that shares a weight, begins with GELU and meets the loss") {
  const auto twice = [](Description& model) {
    unwrap(model.begin_residual("twice"));
    unwrap(model.add_gelu());
    unwrap(model.add_linear("shared", 19, 19));
    unwrap(model.add_linear("shared", 19, 19));
    unwrap(model.add_gelu());
    unwrap(model.end_residual());
  };
  check_against_formula(regression(twice), 3, 5);
}

TEST_CASE("a table of positions that is also a head's weight") {
  const auto shared = [](Description& model) {
    unwrap(model.begin_residual("both"));
    unwrap(model.add_positions("table", 11, 11));
    unwrap(model.add_head("table", 11, 11));
    unwrap(model.end_residual());
  };
  check_against_formula(regression(shared), 3, 11);
}

TEST_CASE("several pointwise operations after one operation, and one just before attention") {
  const auto crowded = [](Description& model) {
    unwrap(model.begin_residual("crowded"));
    unwrap(model.add_linear("qkv", 10, 30));
    unwrap(model.add_gelu());
    unwrap(model.add_gelu());
    unwrap(model.add_attention(2, 0, 0));
    unwrap(model.add_linear("out", 10, 10));
    unwrap(model.add_layer_norm("norm", 10, 1e-2));
    unwrap(model.end_residual());
  };
  check_against_formula(regression(crowded), 2, 19);
}

TEST_CASE("graphs whose branches part and meet anywhere, whole, in halves and partly frozen") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Problem problem(random_graph(seed), 2, 5);
    Chain::Options options{.dropout_key = 11};
    const auto loss_of = [&](const Variables& variables) {
      return by_formula(problem.model, problem.example, variables, options.dropout_key).loss;
    };
    Chain chain(problem.model, 1);
    const Chain::Outcome whole = chain.train(problem.example, problem.variables, options);
    CHECK(whole.answer.loss == Approx(loss_of(problem.variables)).epsilon(2e-6));
    check_slopes(measure_slopes(problem, 1e-5, loss_of), whole.gradients, 1, 1e-4);

    Variables expected = whole.gradients;
    options.splits = true;
    for (std::size_t index = 0; index < expected.size(); ++index) {
      if (problem.below(2) == 0) {
        options.frozen.insert(index);
        std::ranges::fill(expected[index], 0);
      }
    }
    CHECK((chain.train(problem.example, problem.variables, options).gradients == expected));
  }
}

TEST_CASE("a branch must stay in its residual connection, be read, and have the width of its sum") {
  Description model;
  unwrap(model.add_linear("before", 4, 4));
  CHECK_THAT(message_of(model.branch_from(layer_input)), mentions("open residual connection"));
  unwrap(model.begin_residual("around"));
  unwrap(model.add_linear("wide", 4, 8));
  CHECK_THAT(message_of(model.add_sum(model.current_value() + 1)), mentions("value 2"));
  CHECK_THAT(message_of(model.add_sum(layer_input)), mentions("a width of 4"));
  unwrap(model.branch_from(layer_input));
  CHECK_THAT(message_of(model.end_residual()), mentions("nothing reads"));
}

TEST_CASE("GPT-2's pointwise operations and sums take no kernel of their own") {
  const Description model = small_gpt2(0.1);
  std::vector<std::size_t> steps;
  for (const spec::Layer& layer : model.layers()) {
    steps.push_back(fuse(layer, false).size());
  }
  CHECK(steps == std::vector<std::size_t>{2, 4, 3, 2});
}

TEST_CASE("a whole GPT-2") { check_against_formula(small_gpt2(0.5), 3, 23); }

TEST_CASE("dropout's backward uses the forward's masks") {
  Problem problem(small_gpt2(0.3), 2, 19);
  const Chain::Options options{.dropout_key = 11};
  for_each_instruction_set([&] {
    Chain chain(problem.model, 2);
    // The formulas know no masks, so these differences are of the fp32 layers themselves.
    const auto slopes = measure_slopes(problem, 2e-3, [&](const Variables& moved) {
      return chain.train(problem.example, moved, options).answer.loss;
    });
    const Chain::Outcome outcome = chain.train(problem.example, problem.variables, options);
    check_slopes(slopes, outcome.gradients, 1, 1e-2);
    CHECK(outcome.answer.loss !=
          chain.train(problem.example, problem.variables, {.dropout_key = 12}).answer.loss);
  });
}

TEST_CASE("a split backward gives a whole one's bits, with dropout") {
  const Problem problem(small_gpt2(0.3), 4, 19);
  Chain chain(problem.model, 2);
  CHECK((chain.train(problem.example, problem.variables, {.dropout_key = 3}).gradients ==
         chain.train(problem.example, problem.variables, {.dropout_key = 3, .splits = true})
             .gradients));
}

TEST_CASE("without dropout, GPT-2 keeps nothing more for a weight half") {
  const Description model = small_gpt2(0);
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  for (std::size_t index = 0; index < model.layers().size(); ++index) {
    const spec::Layer& layer = model.layers()[index];
    CAPTURE(layer.name);
    CHECK((!layer.splits_backward() || Layer(model, index, *backend).weight_stash_size(100) == 0));
  }
}

TEST_CASE("dropout drops its share, independently, however a row is split") {
  constexpr std::size_t count = 20'003;
  std::vector<float> first_result;
  for_each_instruction_set([&] {
    std::vector<float> whole(count, 3);
    std::vector<float> split = whole;
    best_kernels().dropout(whole, 0, 99, 0.25F);
    best_kernels().dropout(std::span(split).first(21), 0, 99, 0.25F);
    best_kernels().dropout(std::span(split).subspan(21), 21, 99, 0.25F);
    first_result = first_result.empty() ? whole : first_result;
    CHECK((split == whole && whole == first_result));
  });
  std::map<std::pair<float, float>, double> neighbours;
  for (std::size_t index = 1; index < count; ++index) {
    neighbours[{first_result[index - 1], first_result[index]}] += 1.0 / count;
  }
  CHECK(neighbours.size() == 4);
  CHECK(neighbours[{0, 0}] == Approx(1.0 / 16).margin(0.01));
  CHECK(neighbours[{4, 4}] == Approx(9.0 / 16).margin(0.02));
}

TEST_CASE("freezing some variables changes no bit of the others' gradients") {
  const Problem problem(small_gpt2(0), 2, 9);
  Chain chain(problem.model, 1);
  const Variables all = chain.train(problem.example, problem.variables, {}).gradients;
  Chain::Options options;
  for (std::size_t frozen = 0; frozen + 1 < all.size(); ++frozen) {
    options.frozen.insert(frozen);
    Variables expected = all;
    for (const std::size_t index : options.frozen) {
      std::ranges::fill(expected[index], 0);
    }
    CAPTURE(frozen);
    CHECK((chain.train(problem.example, problem.variables, options).gradients == expected));
  }
}

TEST_CASE("earlier shapes and weights, and threads' timing, change no bit") {
  const Problem problem(small_gpt2(0.1), 4, 17);
  const Problem other(small_gpt2(0.1), 3, 40);
  Variables poisoned = other.variables;
  for (Reals& variable : poisoned) {
    std::ranges::fill(variable, NAN);
  }
  const Chain::Options options{.dropout_key = 5};
  Chain used(problem.model, 3);
  CHECK(std::isnan(used.train(other.example, poisoned, options).answer.loss));
  CHECK((used.train(problem.example, problem.variables, options).gradients ==
         Chain(problem.model, 3).train(problem.example, problem.variables, options).gradients));
}

TEST_CASE("extreme values neither overflow nor cancel") {
  for_each_instruction_set([&] {
    const SimdKernels& kernels = best_kernels();
    CHECK(kernels.log_sum_exp(std::vector<float>{-3e30F, 1000, 1000}) ==
          Approx(1000 + std::log(2)).epsilon(1e-7));

    std::vector<float> values{-1e6F, -30, 0, 30, 1e6F};
    std::vector<float> slopes(5);
    kernels.gelu(Matrix::dense(values.data(), 1, 5), Matrix::dense(slopes.data(), 1, 5));
    CHECK(values == std::vector<float>{0, 0, 0, 30, 1e6F});
    CHECK(slopes == std::vector<float>{0, 0, 0.5F, 1, 1});

    const std::vector<float> far_from_zero{99'999, 100'001};
    const std::vector<float> ones{1, 1};
    std::vector<float> moments(2);
    std::vector<float> normalized(2);
    kernels.norm_forward(
        {ConstMatrix::dense(far_from_zero.data(), 1, 2), Matrix::dense(moments.data(), 1, 2)},
        ones.data(), ones.data(), 0, Matrix::dense(normalized.data(), 1, 2));
    CHECK(normalized == std::vector<float>{0, 2});
  });
}
