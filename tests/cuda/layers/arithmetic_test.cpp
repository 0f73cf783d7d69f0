// GPT-2's operations on a GPU.
#include "cuda/layers/against_cpu.hpp"
#include "cuda/stand_in/cublas.hpp"
#include "models/runtime/measure.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

// First, since the other cases use GPU 0.
TEST_CASE("a rank on another GPU takes nothing on GPU 0") {
  const stand_in::Controls* controls = stand_in::controls();
  if (controls == nullptr || controls->counts().devices_with_contexts != 0) {
    SKIP("it needs a stand-in that is still unused");
  }
  const Problem problem(small_gpt2(0.1), 1, 4);
  Chain(problem.model, unwrap(make_cuda_backend(2, DType::bf16)))
      .train(problem.example, problem.variables, {.dropout_key = 1});
  const stand_in::Counts left = controls->counts();
  CHECK(left.devices_with_contexts == 1U << 2U);
  CHECK(left.device_bytes + left.pinned_bytes + left.streams + left.events == 0);
}

TEST_CASE("linear, GELU and mean squared error") {
  NEED_GPU();
  struct Sizes {
    std::int64_t inputs, outputs, rows;
  };
  // The last two have every side cut into an aligned part and leftovers.
  for (const Sizes sizes :
       {Sizes{1, 1, 1}, {37, 53, 7}, {64, 32, 600}, {259, 1029, 75}, {261, 3, 2}}) {
    const auto linear = [&](Description& model) {
      unwrap(model.add_linear("linear", sizes.inputs, sizes.outputs));
      unwrap(model.add_gelu());
    };
    check_against_cpu(regression(linear), sizes.rows, 1);
  }
}

TEST_CASE("layer norm, with teams from one thread to a whole block") {
  NEED_GPU();
  for (const std::int64_t width : {5, 43, 139, 768, 1031, 4099}) {
    const auto norm = [&](Description& model) {
      unwrap(model.begin_residual("around"));
      unwrap(model.add_layer_norm("norm", width, 1e-2));
      unwrap(model.end_residual());
    };
    check_against_cpu(regression(norm), width < 1000 ? 3 : 1, width < 1000 ? 23 : 5);
  }
}

TEST_CASE("attention, in one block of queries and in several") {
  NEED_GPU();
  struct Sizes {
    std::int64_t samples, heads, head_width, length;
    double dropout;
  };
  for (const Sizes sizes : {Sizes{1, 1, 1, 1, 0},
                            {2, 3, 5, 7, 0.25},
                            {3, 2, 64, 32, 0},
                            {1, 1, 83, 85, 0},
                            {2, 2, 3, 261, 0.25},
                            {1, 1, 8, 521, 0}}) {
    const auto attention = [&](Description& model) {
      unwrap(
          model.add_positions("positions", sizes.length + 1, 3 * sizes.heads * sizes.head_width));
      unwrap(model.add_attention(sizes.heads, 0, sizes.dropout));
    };
    check_against_cpu(regression(attention), sizes.samples, sizes.length);
  }
}

TEST_CASE("attention whose heads suit the fused kernels, with its result kept and overwritten") {
  NEED_GPU();
  struct Sizes {
    std::int64_t samples, heads, head_width, length;
    double dropout;
  };
  const bool is_followed = GENERATE(false, true);
  for (const Sizes sizes :
       {Sizes{2, 3, 8, 1, 0}, {2, 2, 64, 64, 0}, {1, 2, 40, 65, 0.25}, {2, 1, 64, 199, 0}}) {
    const std::int64_t width = sizes.heads * sizes.head_width;
    const auto attention = [&](Description& model) {
      unwrap(model.add_linear("in", 5, 3 * width));
      unwrap(model.add_attention(sizes.heads, 0, sizes.dropout));
      if (is_followed) {
        unwrap(model.add_positions("positions", sizes.length, width));
      } else {
        unwrap(model.add_dropout(0.1));
      }
      unwrap(model.add_linear("out", width, 3));
    };
    check_against_cpu(regression(attention), sizes.samples, sizes.length);
  }
}

TEST_CASE("embedding, head and cross-entropy") {
  NEED_GPU();
  for (const std::int64_t vocabulary : {5, 1031, 8209}) {
    const auto lookup = [&](Description& model) {
      unwrap(model.add_embedding("tokens", vocabulary, 7));
      unwrap(model.add_head(vocabulary == 1031 ? "untied" : "tokens", vocabulary, 7));
    };
    check_against_cpu(composed(Loss::cross_entropy, lookup), 2, 9);
  }
}

TEST_CASE("more pointwise operations than one kernel takes, after every kind of operation") {
  NEED_GPU();
  const auto crowded = [](Description& model) {
    unwrap(model.begin_residual("crowded"));
    unwrap(model.add_dropout(0.1));
    unwrap(model.add_linear("qkv", 10, 30));
    for (int pair = 0; pair < 2; ++pair) {
      unwrap(model.add_gelu());
      unwrap(model.add_dropout(0.2));
    }
    unwrap(model.add_gelu());
    unwrap(model.add_attention(2, 0, 0));
    unwrap(model.add_gelu());
    unwrap(model.add_layer_norm("norm", 10, 1e-1));
    unwrap(model.add_dropout(0.3));
    unwrap(model.add_positions("table", 10, 10));
    unwrap(model.add_head("table", 10, 10));
    unwrap(model.add_gelu());
    unwrap(model.end_residual());
  };
  check_against_cpu(regression(crowded), 5, 9);
}

TEST_CASE("dropout has the CPU's masks, with more keys than one launch carries") {
  NEED_GPU();
  const auto dropped = [](Description& model) {
    unwrap(model.add_dropout(0.5));
    unwrap(model.add_linear("linear", 21, 4));
  };
  const Problem problem(regression(dropped), 515, 2);
  const auto zeros_of = [&](Chain chain) {
    std::vector<bool> zeros;
    const Chain::Outcome outcome =
        chain.train(problem.example, problem.variables, {.dropout_key = 4});
    for (const double gradient : outcome.gradients.back()) {
      zeros.push_back(gradient == 0);
    }
    return zeros;
  };
  const std::vector<bool> expected = zeros_of(Chain(problem.model, 1));
  CHECK(std::ranges::count(expected, true) == Approx(expected.size() / 2).epsilon(0.05));
  CHECK((zeros_of(on_gpu(problem.model, DType::f32)) == expected));
}

TEST_CASE("graphs whose branches part and meet anywhere") {
  NEED_GPU();
  for (unsigned seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    check_against_cpu(random_graph(seed), 3, 6);
  }
}

TEST_CASE("a whole GPT-2") {
  NEED_GPU();
  check_against_cpu(small_gpt2(0), 3, 23);
  check_against_cpu(small_gpt2(0.2), 2, 40);
}

TEST_CASE("extreme values neither overflow nor cancel") {
  NEED_GPU();
  const auto saturated = [](Description& model) {
    unwrap(model.add_linear("logits", 3, 40));
    unwrap(model.add_gelu());
  };
  Problem problem(composed(Loss::cross_entropy, saturated), 6, 1);
  std::ranges::transform(problem.variables.back(), problem.variables.back().begin(),
                         [](double value) { return value * 0x1p14; });
  const Answer answer =
      on_gpu(problem.model, DType::f32).evaluate(problem.example, problem.variables);
  CHECK(answer.loss > 1000);
  CHECK(answer.loss ==
        Approx(by_formula(problem.model, problem.example, problem.variables).loss).epsilon(1e-5));

  Problem far(regression([](Description& model) { unwrap(model.add_layer_norm("norm", 2, 0)); }), 1,
              1);
  far.variables = {{1, 1}, {1, 1}, {99'999, 100'001}};
  CHECK(on_gpu(far.model, DType::f32).evaluate(far.example, far.variables).predictions ==
        Reals{0, 2});
}

TEST_CASE("earlier shapes and weights, and frozen variables, change no bit") {
  NEED_GPU();
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  const Problem problem(small_gpt2(0.1), 2, 17);
  const Problem other(small_gpt2(0.1), 3, 40);
  Variables poisoned = other.variables;
  for (Reals& variable : poisoned) {
    std::ranges::fill(variable, NAN);
  }
  Chain::Options options{.dropout_key = 5};
  Variables expected =
      on_gpu(problem.model, dtype).train(problem.example, problem.variables, options).gradients;

  Chain used = on_gpu(problem.model, dtype);
  CHECK(std::isnan(used.train(other.example, poisoned, options).answer.loss));
  CHECK((used.train(problem.example, problem.variables, options).gradients == expected));

  for (const std::size_t frozen : {0, 1, 2, 5, 6, 9}) {
    options.frozen.insert(frozen);
    std::ranges::fill(expected[frozen], 0);
  }
  CHECK((used.train(problem.example, problem.variables, options).gradients == expected));
}

TEST_CASE("ids and targets out of range are not followed") {
  NEED_GPU();
  Problem problem(small_gpt2(0), 1, 4);
  problem.example.token_ids = {1, -5'000'000'000, 37, 5'000'000'000};
  problem.example.target_classes = {37, 5'000'000'000, 2, -7};
  const Answer answer =
      on_gpu(problem.model, DType::f32).evaluate(problem.example, problem.variables);
  CHECK(std::isfinite(answer.loss));
  CHECK(answer.weight == 1);
}

TEST_CASE("an odd vocabulary and an odd length leave tensor cores nearly all the work") {
  const stand_in::Multiplications* counts = stand_in::multiplications();
  if (counts == nullptr) {
    SKIP("only the stand-in counts multiplications");
  }
  const auto odd = [](Description& model) {
    unwrap(model.add_embedding("tokens", 1025, 48));
    unwrap(model.add_attention(4, 0, 0));  // Too narrow for the fused kernels.
    unwrap(model.add_head("head", 1025, 16));
  };
  const Problem problem(composed(Loss::cross_entropy, odd), 1, 35);
  const std::int64_t all = counts->all;
  const std::int64_t misaligned = counts->misaligned;
  on_gpu(problem.model, DType::bf16).train(problem.example, problem.variables, {});
  constexpr std::int64_t for_one_class =
      std::int64_t{3} * 35 * 16;  // In the head's three products.
  CHECK(counts->all - all > 1025 * for_one_class);
  CHECK(counts->misaligned - misaligned == for_one_class);
}

TEST_CASE("measuring gives every layer its times, and bf16 half the bytes") {
  NEED_GPU();
  const auto mlp = [](Description& model) {
    unwrap(model.add_embedding("tokens", 50, 64));
    unwrap(model.add_linear("up", 64, 128));
    unwrap(model.add_gelu());
    unwrap(model.add_head("head", 50, 128));
  };
  const Description model = composed(Loss::cross_entropy, mlp);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const auto backend = unwrap(make_cuda_backend(0, dtype));
    const LayerCosts middle = unwrap(measure_layers(model, {2, 8}, *backend, 1)).at(1);
    CHECK(middle.forward_seconds > 0);
    CHECK(middle.backward_input_seconds > 0);
    CHECK(middle.backward_weight_seconds > 0);
    // GELU's slopes and the output.
    CHECK(count_layer_bytes(model, {2, 8}, *make_gpu_footprint(dtype), true).at(1).activations() ==
          std::int64_t(size_of(dtype)) * 2 * 8 * (128 + 128));
  }
}

TEST_CASE("a GPU that is not there, and memory that is not, are named") {
  NEED_GPU();
  CHECK_THAT(message_of(make_cuda_backend(1000, DType::f32)), mentions("too few GPUs"));
  const Result<Buffer> huge = unwrap(make_cuda_backend(0, DType::f32))->allocate(1ULL << 44U);
  CHECK_THAT(message_of(huge), mentions("GPU 0 has too little memory"));
  CHECK(huge.error().code == Code::memory);
}
