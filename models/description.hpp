// A model as plain data, which takes no tensor memory, and the rules for composing one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/result.hpp"
#include "tensor/layout.hpp"

namespace headrace::models {

// An index into Description::parameters.
using ParameterId = std::size_t;

namespace spec {

// It starts from a normal distribution.
struct Parameter {
  std::string name;
  Layout layout;
  float mean = 0;
  float deviation = 0;
};

struct Embedding {
  ParameterId table;
  std::int64_t vocabulary;
};

struct Positions {
  ParameterId table;
  std::int64_t positions;
};

struct Linear {
  ParameterId weight;
  std::optional<ParameterId> bias;
  bool is_transposed;  // The weight is [outputs, inputs], as an embedding's table is.
};

struct LayerNorm {
  ParameterId weight;
  ParameterId bias;
  float epsilon;
};

struct Attention {
  std::int64_t heads;
  float scale;
  float dropout;
};

struct Gelu {};

struct Dropout {
  float probability;
};

// A copy. No description has one, but a layer may need one to compute.
struct Identity {};

using Kind =
    std::variant<Embedding, Positions, Linear, LayerNorm, Attention, Gelu, Dropout, Identity>;

struct Operation {
  Kind kind;
  std::int64_t width;  // Of its output.
};

enum class Loss : std::uint8_t { cross_entropy, mean_squared_error };

struct ParameterUse {
  ParameterId id;
  bool is_sparse = false;
};

// One layer of the graph.
struct Layer {
  std::string name;
  std::int64_t input_width = 0;  // 0 for token ids.
  std::vector<Operation> operations;
  std::vector<ParameterUse> parameters;
  bool is_residual = false;
  std::optional<Loss> loss;

  [[nodiscard]] std::int64_t output_width() const {
    return operations.empty() ? input_width : operations.back().width;
  }

  // Only matrix products take long enough to be worth putting off.
  [[nodiscard]] bool splits_backward() const { return find<Linear>() != nullptr; }

  template <typename Wanted>
  [[nodiscard]] const Wanted* find() const {
    for (const Operation& operation : operations) {
      if (const auto* found = std::get_if<Wanted>(&operation.kind)) {
        return found;
      }
    }
    return nullptr;
  }
};

}  // namespace spec

// model.h says what each method means. One that fails changes nothing.
class Description {
 public:
  Status add_embedding(const std::string& name, std::int64_t vocabulary, std::int64_t width);
  Status add_positions(const std::string& name, std::int64_t positions, std::int64_t width);
  Status add_linear(const std::string& name, std::int64_t inputs, std::int64_t outputs);
  Status add_head(const std::string& name, std::int64_t vocabulary, std::int64_t width);
  Status add_layer_norm(const std::string& name, std::int64_t width, double epsilon);
  Status add_gelu();
  Status add_attention(std::int64_t heads, double scale, double dropout);
  Status add_dropout(double probability);
  Status begin_residual(const std::string& name);
  Status end_residual();
  Status add_loss(spec::Loss loss);
  Status set_initial_deviation(double deviation);

  Status check_finished() const;

  [[nodiscard]] std::span<const spec::Layer> layers() const { return layers_; }
  [[nodiscard]] std::span<const spec::Parameter> parameters() const { return parameters_; }
  [[nodiscard]] std::int64_t vocabulary() const { return vocabulary_; }
  [[nodiscard]] std::int64_t positions() const { return positions_; }
  [[nodiscard]] std::int64_t parameter_count() const;

 private:
  Status check_open() const;
  Status check_reads(const std::string& name, std::int64_t width) const;
  Result<spec::Parameter> check_parameter(const std::string& name, const char* suffix,
                                          std::initializer_list<std::int64_t> shape, double mean,
                                          double deviation) const;
  [[nodiscard]] double deviation_or(double usual) const;
  [[nodiscard]] bool product_starts_layer() const;

  void learn_width(std::int64_t width);
  void start_layer(const std::string& name);
  void continue_layer(const std::string& name);
  void place_product(const std::string& name, std::int64_t inputs);
  ParameterId use(spec::Parameter parameter, bool is_sparse = false);
  void append(const spec::Kind& kind, std::int64_t width);

  std::vector<spec::Layer> layers_;
  std::vector<spec::Parameter> parameters_;
  std::map<std::string, ParameterId> parameter_ids_;
  std::int64_t width_ = 0;  // What the last operation gives; 0 until one has named a width.
  std::int64_t vocabulary_ = 0;
  std::int64_t positions_ = 0;
  double deviation_ = 0;
  bool in_residual_ = false;
};

// An estimate of a layer's forward and backward time for one token, in floating-point operations at
// the speed of a matrix product.
[[nodiscard]] double estimate_cost(const spec::Layer& layer, std::int64_t positions);

}  // namespace headrace::models
