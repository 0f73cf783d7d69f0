// The layers against their formulas, and their gradients against finite differences.
#pragma once

#include <hwy/targets.h>

#include "models/chain.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"
#include "models/problems.hpp"

namespace headrace::testing {

template <typename Body>
void for_each_instruction_set(const Body& body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    INFO(models::best_kernels().instructions);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// A finite difference of the loss along a random direction in one variable. A wrong element of the
// gradient changes the slope along almost every direction.
struct Slope {
  std::size_t variable;
  Reals direction;
  double value;
};

template <typename LossOf>
std::vector<Slope> measure_slopes(Problem& problem, double step, const LossOf& loss_of) {
  std::vector<Slope> slopes;
  for (std::size_t index = 0; index < 2 * problem.variables.size(); ++index) {
    const std::size_t variable = index / 2;
    if (variable < problem.model.parameters().size() &&
        problem.model.parameters()[variable].is_base) {
      continue;
    }
    Reals direction = problem.normal(std::ssize(problem.variables[variable]), 1);
    const auto loss_at = [&](double distance) {
      Variables moved = problem.variables;
      for (std::size_t element = 0; element < direction.size(); ++element) {
        moved[variable][element] += distance * direction[element];
      }
      return loss_of(moved);
    };
    const double value = (loss_at(step) - loss_at(-step)) / (2 * step);
    slopes.push_back({variable, std::move(direction), value});
  }
  return slopes;
}

inline void check_slopes(const std::vector<Slope>& slopes, const Variables& gradients,
                         double factor, double tolerance) {
  for (const Slope& slope : slopes) {
    const Reals& gradient = gradients[slope.variable];
    const double typical_slope = std::sqrt(dot(gradient, gradient));
    CAPTURE(slope.variable);
    CHECK(std::abs(dot(gradient, slope.direction) - factor * slope.value) <=
          tolerance * (typical_slope + 1e-1));
  }
}

inline void check_against_formula(Problem problem, std::int64_t loss_block = 0) {
  const auto formula = [&](const Variables& variables) {
    return by_formula(problem.model, problem.example, variables);
  };
  const Answer expected = formula(problem.variables);
  const auto slopes =
      measure_slopes(problem, 1e-5, [&](const Variables& moved) { return formula(moved).loss; });

  for_each_instruction_set([&] {
    for (const int threads : {1, 3}) {
      CAPTURE(problem.example.samples, problem.example.length, threads);
      Chain chain(problem.model, threads);
      const Answer answer = chain.evaluate(problem.example, problem.variables);
      CHECK(relative_distance(answer.predictions, expected.predictions) < 2e-6);
      CHECK(answer.loss == Approx(expected.loss).epsilon(2e-6));
      CHECK(answer.weight == expected.weight);

      const Chain::Outcome outcome = chain.train(problem.example, problem.variables,
                                                 {.loss_factor = 0.5F, .loss_block = loss_block});
      CHECK(outcome.answer.loss == Approx(expected.loss).epsilon(2e-6));
      check_slopes(slopes, outcome.gradients, 0.5, 2e-5);

      const Chain::Outcome split =
          chain.train(problem.example, problem.variables,
                      {.loss_factor = 0.5F, .splits = true, .loss_block = loss_block});
      CHECK((split.gradients == outcome.gradients));
    }
  });
}

inline void check_against_formula(models::Description model, std::int64_t samples,
                                  std::int64_t length) {
  check_against_formula(Problem(std::move(model), samples, length));
}

}  // namespace headrace::testing
