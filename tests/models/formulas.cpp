#include "models/formulas.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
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

// A matrix with a row for each token.
struct Operand {
  const double* values;
  std::int64_t width;
  std::int64_t stride = width;

  [[nodiscard]] const double* row(std::int64_t token) const { return values + token * stride; }
};

// One token's output of one operation.
struct Formula {
  const Example& example;
  const Variables& parameters;
  std::span<const Operand> operands;
  std::int64_t outputs;
  std::int64_t token;
  double* y;
  std::uint64_t dropout_key;
  std::size_t node_index;
  const double* x = operands[0].row(token);
  std::int64_t inputs = operands[0].width;
  std::int64_t position = example.place_of(token).position;

  void operator()(const spec::Embedding& embedding) const {
    std::copy_n(&parameters[embedding.table][example.token_ids[token] * outputs], outputs, y);
  }

  void operator()(const spec::Positions& positions) const {
    for (std::int64_t i = 0; i < outputs; ++i) {
      y[i] = x[i] + parameters[positions.table][position * outputs + i];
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

  void operator()(const spec::RmsNorm& norm) const {
    const std::int64_t width = inputs / norm.groups;
    for (std::int64_t first = 0; first < inputs; first += width) {
      const double squares = std::inner_product(x + first, x + first + width, x + first, 0.0);
      const double root = std::sqrt(squares / static_cast<double>(width) + norm.epsilon);
      for (std::int64_t i = 0; i < width; ++i) {
        y[first + i] = x[first + i] / root * parameters[norm.weight][i];
      }
    }
  }

  void operator()(const spec::Rotary& rotary) const {
    const std::int64_t pairs = std::ssize(rotary.frequencies);
    for (std::int64_t first = 0; first < inputs; first += 2 * pairs) {
      for (std::int64_t i = first; i < first + pairs; ++i) {
        const float angle = static_cast<float>(position) * rotary.frequencies[i - first];
        const std::complex turned =
            std::complex(x[i], x[i + pairs]) * std::polar<double>(rotary.scale, angle);
        y[i] = turned.real();
        y[i + pairs] = turned.imag();
      }
    }
  }

  void operator()(const spec::Attention& attention) const {
    const auto part = [&](std::size_t index) {
      return operands.size() == 1 ? Operand{operands[0].values + index * outputs, outputs, inputs}
                                  : operands[index];
    };
    const std::int64_t width = outputs / attention.heads;
    const std::int64_t group = outputs / part(1).width;
    const std::int64_t seen =
        attention.window > 0 ? std::min(attention.window, position + 1) : position + 1;
    for (std::int64_t head = 0; head < attention.heads; ++head) {
      const double* query = x + head * width;
      Reals scores(seen);
      for (std::int64_t back = 0; back < seen; ++back) {
        const double* key = part(1).row(token - back) + head / group * width;
        scores[back] = attention.scale * std::inner_product(query, query + width, key, 0.0);
      }
      const double log_sum = log_sum_exp(scores);
      for (std::int64_t back = 0; back < seen; ++back) {
        const double* value = part(2).row(token - back) + head / group * width;
        for (std::int64_t i = 0; i < width; ++i) {
          y[head * width + i] += std::exp(scores[back] - log_sum) * value[i];
        }
      }
    }
  }

  void operator()(const spec::SwiGlu& /*swiglu*/) const {
    for (std::int64_t i = 0; i < inputs; ++i) {
      y[i] = x[i] / (1 + std::exp(-x[i])) * operands[1].row(token)[i];
    }
  }

  void operator()(const spec::Scale& scale) const {
    for (std::int64_t i = 0; i < inputs; ++i) {
      y[i] = scale.factor * x[i];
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
      y[i] = x[i] + operands[1].row(token)[i];
    }
  }

  // Only the mask is the kernel's.
  void operator()(const spec::Dropout& dropout) const {
    std::vector<float> mask(inputs, 1);
    if (dropout_key != 0) {
      const std::uint64_t sample_key = mix(dropout_key, example.place_of(token).sample);
      const std::uint64_t key = mix(mix(sample_key, node_index), position);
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

Example::Place Example::place_of(std::int64_t token) const {
  if (offsets.empty()) {
    return {token / length, token % length};
  }
  std::int64_t sample = 0;
  while (offsets[sample + 1] <= token) {
    ++sample;
  }
  return {sample, token - offsets[sample]};
}

Answer by_formula(const models::Description& model, const Example& example,
                  const Variables& variables, std::uint64_t dropout_key) {
  const std::int64_t tokens = example.samples * example.length;
  Reals values = variables.back();
  for (const spec::Layer& layer : model.layers()) {
    std::vector<Reals> results{values};
    for (const spec::Node& node : layer.nodes) {
      std::vector<Operand> operands;
      for (const models::ValueId input :
           node.inputs.empty() ? std::vector{models::layer_input} : node.inputs) {
        operands.push_back({results[input].data(), layer.width_of(input)});
      }
      Reals result(tokens * node.width);
      for (std::int64_t token = 0; token < tokens; ++token) {
        std::visit(Formula{example, variables, operands, node.width, token,
                           &result[token * node.width], dropout_key, results.size() - 1},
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
