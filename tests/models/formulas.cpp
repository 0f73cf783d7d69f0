#include "models/formulas.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "base/hash.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"

namespace headrace::testing {
namespace {

namespace spec = models::spec;

double log_sum_exp(std::span<const double> values) {
  const double largest = std::ranges::max(values);
  double sum = 0;
  for (const double value : values) {
    sum += std::exp(value - largest);
  }
  return largest + std::log(sum);
}

// One token's output of one operation.
struct Formula {
  const Example& example;
  const Variables& parameters;
  const Reals& all_inputs;
  const Reals& all_last_inputs;  // The same, unless the operation has several.
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t token;
  double* y;
  std::uint64_t dropout_key;
  std::size_t node_index;
  const double* x = all_inputs.data() + token * inputs;

  void operator()(const spec::Embedding& embedding) const {
    std::copy_n(&parameters[embedding.table][example.token_ids[token] * outputs], outputs, y);
  }

  void operator()(const spec::Positions& positions) const {
    for (std::int64_t i = 0; i < outputs; ++i) {
      y[i] = x[i] + parameters[positions.table][token % example.length * outputs + i];
    }
  }

  void operator()(const spec::Linear& linear) const {
    const double* weight = parameters[linear.weight].data();
    for (std::int64_t j = 0; j < outputs; ++j) {
      y[j] = linear.bias ? parameters[*linear.bias][j] : 0;
      for (std::int64_t i = 0; i < inputs; ++i) {
        y[j] += x[i] * weight[linear.is_transposed ? j * inputs + i : i * outputs + j];
      }
    }
  }

  void operator()(const spec::LayerNorm& norm) const {
    double mean = 0;
    double variance = 0;
    for (std::int64_t i = 0; i < inputs; ++i) {
      mean += x[i] / static_cast<double>(inputs);
    }
    for (std::int64_t i = 0; i < inputs; ++i) {
      variance += (x[i] - mean) * (x[i] - mean) / static_cast<double>(inputs);
    }
    for (std::int64_t i = 0; i < inputs; ++i) {
      const double normalized = (x[i] - mean) / std::sqrt(variance + norm.epsilon);
      y[i] = normalized * parameters[norm.weight][i] + parameters[norm.bias][i];
    }
  }

  void operator()(const spec::Attention& attention) const {
    const std::int64_t head_width = outputs / attention.heads;
    const std::int64_t position = token % example.length;
    const double* sequence = x - position * inputs;
    for (std::int64_t first = 0; first < outputs; first += head_width) {
      Reals scores(position + 1);
      for (std::int64_t key = 0; key <= position; ++key) {
        for (std::int64_t i = first; i < first + head_width; ++i) {
          scores[key] += attention.scale * x[i] * sequence[key * inputs + outputs + i];
        }
      }
      const double log_sum = log_sum_exp(scores);
      for (std::int64_t key = 0; key <= position; ++key) {
        const double weight = std::exp(scores[key] - log_sum);
        for (std::int64_t i = first; i < first + head_width; ++i) {
          y[i] += weight * sequence[key * inputs + 2 * outputs + i];
        }
      }
    }
  }

  void operator()(const spec::Gelu& /*gelu*/) const {
    for (std::int64_t i = 0; i < inputs; ++i) {
      const double inner = std::sqrt(2 / std::numbers::pi) * (x[i] + 0.044715 * x[i] * x[i] * x[i]);
      y[i] = 0.5 * x[i] * (1 + std::tanh(inner));
    }
  }

  void operator()(const spec::Add& /*add*/) const {
    for (std::int64_t i = 0; i < inputs; ++i) {
      y[i] = x[i] + all_last_inputs[token * inputs + i];
    }
  }

  // Only the mask is the kernel's.
  void operator()(const spec::Dropout& dropout) const {
    std::vector<float> mask(inputs, 1);
    if (dropout_key != 0) {
      const std::uint64_t sample_key = mix(dropout_key, token / example.length);
      const std::uint64_t key = mix(mix(sample_key, node_index), token % example.length);
      models::best_kernels().dropout(mask, 0, key, dropout.probability);
    }
    std::transform(x, x + inputs, mask.begin(), y, std::multiplies());
  }

  void operator()(const spec::Identity& /*identity*/) const { std::copy_n(x, inputs, y); }
};

void add_loss(const spec::Layer& last, const Example& example, Answer& answer) {
  if (last.loss == models::Loss::mean_squared_error) {
    for (std::size_t index = 0; index < answer.predictions.size(); ++index) {
      answer.loss += std::pow(answer.predictions[index] - example.target_values[index], 2);
      answer.weight += 1;
    }
    return;
  }
  const auto classes = static_cast<std::size_t>(last.output_width());
  for (std::size_t token = 0; token < example.target_classes.size(); ++token) {
    if (const std::int64_t target = example.target_classes[token]; target != -100) {
      const auto logits = std::span(answer.predictions).subspan(token * classes, classes);
      answer.loss += log_sum_exp(logits) - logits[target];
      answer.weight += 1;
    }
  }
}

}  // namespace

Answer by_formula(const models::Description& model, const Example& example,
                  const Variables& variables, std::uint64_t dropout_key) {
  const std::int64_t tokens = example.samples * example.length;
  Reals values = variables.back();
  for (const spec::Layer& layer : model.layers()) {
    std::vector<Reals> results{values};
    for (const spec::Node& node : layer.nodes) {
      const models::ValueId first = node.inputs.empty() ? 0 : node.inputs.front();
      const models::ValueId last = node.inputs.empty() ? 0 : node.inputs.back();
      Reals result(tokens * node.width);
      for (std::int64_t token = 0; token < tokens; ++token) {
        std::visit(Formula{example, variables, results[first], results[last], layer.width_of(first),
                           node.width, token, &result[token * node.width], dropout_key,
                           results.size() - 1},
                   node.operation);
      }
      results.push_back(std::move(result));
    }
    values = results.back();
  }
  Answer answer{.predictions = std::move(values)};
  add_loss(model.layers().back(), example, answer);
  return answer;
}

}  // namespace headrace::testing
