// Quantized weights on a GPU.
#include "cuda/layers/against_cpu.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

TEST_CASE("quantized projections under LoRA, with a table in f16") {
  NEED_GPU();
  const Lora lora{.rank = 3, .scale = 0.1};
  for (const Quantization format : {Quantization::int8, Quantization::nf4}) {
    CAPTURE(name_of(format));
    check_against_cpu(
        Problem(with_quantization(adapted(small_llama(), lora), format, true), {9, 14}), 8);
    check_against_cpu(with_quantization(adapted(small_gpt2(0), lora), format), 2, 7);
  }
}

TEST_CASE("a large quantized weight is expanded a piece at a time") {
  NEED_GPU();
  constexpr std::int64_t inputs = 2051;
  constexpr std::int64_t outputs = 2125;
  const auto large = [](Description& model) {
    unwrap(model.add_projection("first", 3, inputs, false));
    unwrap(model.add_projection("large", inputs, outputs, false));
  };
  const stand_in::Controls* controls = stand_in::controls();
  const auto bytes_held = [&] { return controls != nullptr ? controls->counts().device_bytes : 0; };
  for (const auto& [format, dtype] :
       {std::pair{Quantization::int8, DType::f32}, {Quantization::nf4, DType::bf16}}) {
    CAPTURE(name_of(format));
    const Problem problem(with_quantization(regression(large), format), 1, 1);
    const Reals expected =
        Chain(problem.model, 1).train(problem.example, problem.variables, {}).gradients.back();
    Chain gpu = on_gpu(problem.model, dtype);
    const std::int64_t before = bytes_held();
    const Chain::Outcome outcome = gpu.train(problem.example, problem.variables, {});
    CHECK(relative_distance(outcome.gradients.back(), expected) < tolerance_for(dtype));
    // Beside the weight and a piece of it, the chain holds room for a gradient in f32.
    const auto least = static_cast<std::int64_t>(problem.model.parameters()[1].layout.bytes() +
                                                 (size_of(dtype) << 22U));
    CHECK(bytes_held() - before < least + 4 * inputs * outputs + (1 << 18));
  }
}
