// Holds the GPU's layers to the CPU's, which their own tests hold to the formulas.
#pragma once

#include "cuda/layers/gpu.hpp"
#include "models/chain.hpp"
#include "models/problems.hpp"

namespace headrace::testing {

inline Chain on_gpu(const models::Description& model, DType dtype) {
  return {model, unwrap(models::make_cuda_backend(0, dtype))};
}

// bf16 keeps 8 bits of each activation, and these models round a value a dozen times.
inline double tolerance_for(DType dtype) { return dtype == DType::f32 ? 1e-5 : 3e-2; }

inline void check_against_cpu(const Problem& problem, std::int64_t loss_block = 0) {
  Chain::Options options{.dropout_key = 9, .loss_factor = 0.5F, .loss_block = loss_block};
  Chain cpu(problem.model, 1);
  const Answer evaluation = cpu.evaluate(problem.example, problem.variables);
  const Chain::Outcome training = cpu.train(problem.example, problem.variables, options);

  for (const DType dtype : {DType::f32, DType::bf16}) {
    const double tolerance = tolerance_for(dtype);
    CAPTURE(problem.example.samples, problem.example.length, to_string(dtype));
    Chain gpu = on_gpu(problem.model, dtype);
    const Answer answer = gpu.evaluate(problem.example, problem.variables);
    CHECK(relative_distance(answer.predictions, evaluation.predictions) < tolerance);
    CHECK(answer.loss == Approx(evaluation.loss).epsilon(tolerance / 4));
    CHECK(answer.weight == evaluation.weight);

    options.splits = false;
    const Chain::Outcome outcome = gpu.train(problem.example, problem.variables, options);
    CHECK(outcome.answer.loss == Approx(training.answer.loss).epsilon(tolerance / 4));
    for (std::size_t variable = 0; variable < outcome.gradients.size(); ++variable) {
      CAPTURE(variable);
      const bool is_base = variable < problem.model.parameters().size() &&
                           problem.model.parameters()[variable].is_base;
      if (!problem.variables[variable].empty() && !is_base) {
        CHECK(relative_distance(outcome.gradients[variable], training.gradients[variable]) <
              tolerance);
      }
    }

    options.splits = loss_block == 0;
    CHECK((gpu.train(problem.example, problem.variables, options).gradients == outcome.gradients));
  }
}

inline void check_against_cpu(models::Description model, std::int64_t samples,
                              std::int64_t length) {
  check_against_cpu(Problem(std::move(model), samples, length));
}

}  // namespace headrace::testing
