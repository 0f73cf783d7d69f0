// Models and micro-batches on which to check the layers' arithmetic.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "models/families/rope.hpp"
#include "models/formulas.hpp"
#include "models/graph/lora.hpp"
#include "models/graph/quantization.hpp"
#include "models/kernels/rows.hpp"
#include "support/testing.hpp"
#include "tensor/half.hpp"

namespace headrace::testing {

// A model with a random micro-batch and random parameters, all exact in their dtypes unless they
// are quantized.
struct Problem {
  Problem(models::Description described, std::int64_t samples, std::int64_t length)
      : model(std::move(described)), example{samples, length} {
    const std::int64_t tokens = samples * length;
    const std::int64_t outputs = model.layers().back().output_width();
    for (const models::spec::Parameter& parameter : model.parameters()) {
      const Layout& layout = parameter.plain_layout();
      variables.push_back(normal(layout.elements(), layout.shape().size() == 2 ? 0.25F : 1.0F));
      for (double& value : variables.back()) {
        if (layout.dtype() == DType::bf16) {
          value = static_cast<float>(BFloat16(static_cast<float>(value)));
        } else if (layout.dtype() == DType::f16) {
          value = static_cast<float>(Float16(static_cast<float>(value)));
        }
      }
    }
    variables.push_back(normal(tokens * model.layers()[0].input_width, 1));
    example.target_values = normal(tokens * outputs, 1);
    for (std::int64_t token = 0; token < tokens; ++token) {
      example.token_ids.push_back(below(std::max<std::int64_t>(model.vocabulary(), 1)));
      example.target_classes.push_back(token % 5 == 3 ? models::ignored_class : below(outputs));
    }
  }

  // Samples of these lengths, packed into one row.
  Problem(models::Description described, const std::vector<std::int64_t>& lengths)
      : Problem(std::move(described), 1, std::reduce(lengths.begin(), lengths.end())) {
    example.offsets.push_back(0);
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(example.offsets));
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

struct LlamaSizes {
  std::int64_t heads = 6;
  std::int64_t key_heads = 2;
  std::int64_t head_width = 10;
  std::int64_t window = 0;
  double dropout = 0;  // Attention's.
  std::int64_t width = 22;
  std::int64_t inner_width = 35;
  std::int64_t vocabulary = 37;
};

// Qwen3's norms on queries and keys, and Qwen2's biases, are in it too.
inline void add_llama_attention(models::Description& model, const LlamaSizes& sizes) {
  unwrap(model.begin_residual("attention"));
  unwrap(model.add_rms_norm("norm1", sizes.width, 1e-2));
  const models::ValueId normalized = model.current_value();
  std::vector<models::ValueId> parts;
  for (const std::string name : {"q", "k", "v"}) {
    const std::int64_t heads = name == "q" ? sizes.heads : sizes.key_heads;
    unwrap(model.branch_from(normalized));
    unwrap(model.add_projection(name, sizes.width, heads * sizes.head_width, name != "q"));
    if (name != "v") {
      unwrap(model.add_rms_norm(name + "_norm", sizes.head_width, 1e-2));
      unwrap(model.add_rotary(models::rotary_frequencies(sizes.head_width, 100), 1.1));
    }
    parts.push_back(model.current_value());
  }
  unwrap(model.add_grouped_attention(
      {parts[0], parts[1], parts[2], sizes.head_width, sizes.window, 0, sizes.dropout}));
  unwrap(model.add_projection("o", sizes.heads * sizes.head_width, sizes.width, false));
  unwrap(model.end_residual());
}

inline void add_llama_mlp(models::Description& model, const LlamaSizes& sizes) {
  unwrap(model.begin_residual("mlp"));
  unwrap(model.add_rms_norm("norm2", sizes.width, 1e-2));
  const models::ValueId normalized = model.current_value();
  unwrap(model.add_projection("gate", sizes.width, sizes.inner_width, false));
  const models::ValueId gate = model.current_value();
  unwrap(model.branch_from(normalized));
  unwrap(model.add_projection("up", sizes.width, sizes.inner_width, false));
  unwrap(model.add_swiglu(gate, model.current_value()));
  unwrap(model.add_projection("down", sizes.inner_width, sizes.width, false));
  unwrap(model.end_residual());
}

inline models::Description small_llama(const LlamaSizes& sizes = {}) {
  return composed(models::Loss::cross_entropy, [&](models::Description& model) {
    unwrap(model.add_embedding("tokens", sizes.vocabulary, sizes.width));
    add_llama_attention(model, sizes);
    add_llama_mlp(model, sizes);
    unwrap(model.add_rms_norm("norm3", sizes.width, 1e-2));
    unwrap(model.add_head("tokens", sizes.vocabulary, sizes.width));
  });
}

// Its own matrices become base weights in bf16. No modules mean all.
inline models::Description adapted(const models::Description& model, models::Lora lora) {
  if (lora.modules.empty()) {
    lora.modules = models::adaptable_modules(model);
  }
  const auto all = [](models::ParameterId /*id*/) { return true; };
  return unwrap(models::with_lora(models::frozen(model, all), lora)).description;
}

// Freezes it, unless it has an adapter. With `is_f16`, the first parameter is held so.
inline models::Description with_quantization(const models::Description& model,
                                             models::Quantization format, bool is_f16 = false) {
  const auto none = [](models::ParameterId /*id*/) { return false; };
  const auto first = [&](models::ParameterId id) { return is_f16 && id == 0; };
  const bool is_frozen = model.parameters()[0].is_base;
  return unwrap(models::quantized(is_frozen ? model : models::frozen(model, none), format, first));
}

}  // namespace headrace::testing
