// Models and micro-batches on which to check the layers' arithmetic.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "models/formulas.hpp"
#include "models/kernels/rows.hpp"
#include "support/testing.hpp"

namespace headrace::testing {

// A model with a random micro-batch and random parameters, all exact in fp32.
struct Problem {
  Problem(models::Description described, std::int64_t samples, std::int64_t length)
      : model(std::move(described)), example{samples, length} {
    const std::int64_t tokens = samples * length;
    const std::int64_t outputs = model.layers().back().output_width();
    for (const models::spec::Parameter& parameter : model.parameters()) {
      const bool is_matrix = parameter.layout.shape().size() == 2;
      variables.push_back(normal(parameter.layout.elements(), is_matrix ? 0.25F : 1.0F));
    }
    variables.push_back(normal(tokens * model.layers()[0].input_width, 1));
    example.target_values = normal(tokens * outputs, 1);
    for (std::int64_t token = 0; token < tokens; ++token) {
      example.token_ids.push_back(below(std::max<std::int64_t>(model.vocabulary(), 1)));
      example.target_classes.push_back(token % 5 == 3 ? models::ignored_class : below(outputs));
    }
  }

  Reals normal(std::int64_t count, float deviation) {
    std::normal_distribution<float> distribution(0, deviation);
    Reals values(count);
    std::ranges::generate(values, [&] { return distribution(random); });
    return values;
  }

  std::int64_t below(std::int64_t limit) {
    return std::uniform_int_distribution<std::int64_t>(0, limit - 1)(random);
  }

  std::mt19937 random{7};  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  models::Description model;
  Example example;
  Variables variables;
};

inline double dot(const Reals& left, const Reals& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

inline double relative_distance(const Reals& values, const Reals& expected) {
  Reals differences(values.size());
  std::ranges::transform(values, expected, differences.begin(), std::minus());
  return std::sqrt(dot(differences, differences) / dot(expected, expected));
}

// Makes a model of what `compose` appends, and a loss.
template <typename Compose>
models::Description composed(models::Loss loss, const Compose& compose) {
  models::Description model;
  compose(model);
  unwrap(model.add_loss(loss));
  return model;
}

template <typename Compose>
models::Description regression(const Compose& compose) {
  return composed(models::Loss::mean_squared_error, compose);
}

// Two residual connections full of branches that part and meet at random, after every kind of
// operation. Some weights are shared.
inline models::Description random_graph(unsigned seed) {
  constexpr std::int64_t width = 6;
  constexpr double gentle_scale = 0.1;  // Sums grow, and a saturated softmax magnifies rounding.
  std::mt19937 random(seed);
  const auto add_attention = [&](models::Description& model, const std::string& name) {
    unwrap(model.add_linear("qkv" + name, width, 3 * width));
    const models::ValueId parts = model.current_value();
    unwrap(model.add_attention(2, gentle_scale, 0));
    if (random() % 2 == 0) {
      return Status();
    }
    // With a second reader, attention's backward must not write over its input.
    const models::ValueId attended = model.current_value();
    unwrap(model.branch_from(parts));
    unwrap(model.add_linear("bypass" + name, 3 * width, width));
    return model.add_sum(attended);
  };
  const auto add_one = [&](models::Description& model, models::ValueId other) {
    const std::string name = fmt::format("{}", random() % 4);
    switch (random() % 8) {
      case 0: return model.add_gelu();
      case 1: return model.add_dropout(0.25);
      case 2: return model.add_layer_norm("norm" + name, width, 0.5);
      case 3: return model.add_positions("table" + name, width, width);
      case 4: return model.add_sum(other);
      case 5: return add_attention(model, name);
      default: return model.add_linear("linear" + name, width, width);
    }
  };
  return regression([&](models::Description& model) {
    for (const char* name : {"first", "second"}) {
      unwrap(model.begin_residual(name));
      std::vector<models::ValueId> values{model.current_value()};
      std::vector<models::ValueId> loose_ends;
      unwrap(model.add_linear(name, width, width));
      for (int count = 0; count < 7; ++count) {
        values.push_back(model.current_value());
        if (random() % 3 == 0) {
          loose_ends.push_back(model.current_value());
          unwrap(model.branch_from(values[random() % values.size()]));
        }
        unwrap(add_one(model, values[random() % values.size()]));
      }
      for (const models::ValueId end : loose_ends) {
        unwrap(model.add_sum(end));
      }
      unwrap(model.end_residual());
    }
  });
}

inline models::Description small_gpt2(double dropout) {
  return composed(models::Loss::cross_entropy, [&](models::Description& model) {
    unwrap(model.add_embedding("tokens", 37, 18));
    unwrap(model.add_positions("positions", 40, 18));
    unwrap(model.add_dropout(dropout));
    unwrap(model.begin_residual("attention"));
    unwrap(model.add_layer_norm("norm1", 18, 1e-5));
    unwrap(model.add_linear("qkv", 18, 54));
    unwrap(model.add_attention(2, 0, dropout));
    unwrap(model.add_linear("out", 18, 18));
    unwrap(model.add_dropout(dropout));
    unwrap(model.end_residual());
    unwrap(model.begin_residual("mlp"));
    unwrap(model.add_layer_norm("norm2", 18, 1e-5));
    unwrap(model.add_linear("up", 18, 45));
    unwrap(model.add_gelu());
    unwrap(model.add_dropout(dropout));
    unwrap(model.add_linear("down", 45, 18));
    unwrap(model.end_residual());
    unwrap(model.add_layer_norm("norm3", 18, 1e-5));
    unwrap(model.add_head("tokens", 37, 18));
  });
}

}  // namespace headrace::testing
