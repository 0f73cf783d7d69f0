// The number of threads changes no bit.
#include <cfenv>
#include <cmath>
#include <latch>

#include "base/thread_pool.hpp"
#include "models/chain.hpp"
#include "models/kernels/cpu/cut.hpp"
#include "models/problems.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

void check_thread_counts(Description model, std::int64_t samples, std::int64_t length) {
  const Problem problem(std::move(model), samples, length);
  const auto train = [&](int threads) {
    return Chain(problem.model, threads)
        .train(problem.example, problem.variables, {.dropout_key = 9});
  };
  const Chain::Outcome alone = train(1);
  CHECK(std::isfinite(alone.answer.loss));
  for (const int threads : {2, 3, 4, 7, 16}) {
    CAPTURE(samples, length, threads);
    const Chain::Outcome shared = train(threads);
    CHECK(shared.answer.loss == alone.answer.loss);
    CHECK((shared.gradients == alone.gradients));
  }
}

}  // namespace

TEST_CASE("threads change no bit of a product, however its weight is laid out") {
  struct Sizes {
    std::int64_t tokens, inputs, outputs;
  };
  const Sizes sizes =
      GENERATE(Sizes{256, 768, 768}, Sizes{3, 771, 1409}, Sizes{63, 771, 385}, Sizes{515, 401, 650},
               Sizes{130, 499, 1061}, Sizes{1030, 770, 33}, Sizes{65, 8209, 97});
  CAPTURE(sizes.inputs, sizes.outputs);
  const auto linear = [&](Description& model) {
    unwrap(model.add_linear("linear", sizes.inputs, sizes.outputs));
  };
  const auto head = [&](Description& model) {
    unwrap(model.add_head("head", sizes.outputs, sizes.inputs));
  };
  check_thread_counts(regression(linear), sizes.tokens, 1);
  check_thread_counts(regression(head), sizes.tokens, 1);
}

TEST_CASE("threads change no bit of any other operation") {
  constexpr std::int64_t width = 205;
  const auto block = [](Description& model) {
    unwrap(model.add_embedding("tokens", 301, width));
    unwrap(model.add_positions("positions", 45, width));
    unwrap(model.add_dropout(0.1));
    unwrap(model.begin_residual("block"));
    unwrap(model.add_layer_norm("norm", width, 1e-5));
    unwrap(model.add_linear("qkv", width, 3 * width));
    unwrap(model.add_attention(5, 0, 0.1));
    unwrap(model.add_linear("out", width, width));
    unwrap(model.add_gelu());
    unwrap(model.add_dropout(0.1));
    unwrap(model.end_residual());
    unwrap(model.add_head("tokens", 301, width));
  };
  check_thread_counts(composed(Loss::cross_entropy, block), 3, 45);
}

TEST_CASE("threads change no bit of Llama's operations, or of products with bf16 weights") {
  const Description llama = small_llama({.head_width = 70,
                                         .window = 30,
                                         .dropout = 0.1,
                                         .width = 205,
                                         .inner_width = 1100,
                                         .vocabulary = 301});
  const Description with_adapters = adapted(llama, {.rank = 5, .scale = 0.1, .dropout = 0.1});
  check_thread_counts(llama, 2, 45);
  check_thread_counts(with_adapters, 2, 45);
  check_thread_counts(with_adapters, 1, 3);
}

TEST_CASE("the products of a micro-batch keep 16 threads busy, and large ones 64") {
  CHECK(shares_of({0, 512, 0, 256}, 256, 16).size() == 16);
  CHECK(shares_of({0, 256, 0, 256}, 512, 16).size() == 16);
  CHECK(shares_of({0, 256, 0, 768}, 768, 16).size() == 16);
  CHECK(shares_of({0, 256, 0, 3072}, 768, 16).size() == 16);
  CHECK(shares_of({0, 256, 0, 3072}, 768, 64).size() == 64);
  CHECK(shares_of({0, 256, 0, 3072}, 768, 1).size() == 1);
}

TEST_CASE("a pool's threads round as its caller has since chosen to") {
  ThreadPool pool(3);
  std::latch all_started(3);
  std::vector<int> modes(3);
  std::fesetround(FE_UPWARD);
  pool.run(3, [&](std::int64_t /*task*/, int thread) {
    all_started.arrive_and_wait();
    modes[thread] = std::fegetround();
  });
  std::fesetround(FE_TONEAREST);
  CHECK(modes == std::vector<int>(3, FE_UPWARD));
}
