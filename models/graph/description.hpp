// A whole model, and the rules for composing one and cutting it into layers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/graph/spec.hpp"

namespace headrace::models {

// model.h says what each method means. One that fails changes nothing.
class Description {
 public:
  Status add_embedding(const std::string& name, std::int64_t vocabulary, std::int64_t width,
                       std::optional<std::int64_t> padding = std::nullopt);
  Status add_positions(const std::string& name, std::int64_t positions, std::int64_t width);
  Status add_linear(const std::string& name, std::int64_t inputs, std::int64_t outputs);
  Status add_projection(const std::string& name, std::int64_t inputs, std::int64_t outputs,
                        bool has_bias);
  Status add_head(const std::string& name, std::int64_t vocabulary, std::int64_t width);
  Status add_layer_norm(const std::string& name, std::int64_t width, double epsilon);
  Status add_rms_norm(const std::string& name, std::int64_t width, double epsilon);
  Status add_rotary(std::span<const double> frequencies, double scale);
  Status add_gelu();
  Status add_attention(std::int64_t heads, double scale, double dropout);
  Status add_dropout(double probability);
  Status begin_residual(const std::string& name);
  Status end_residual();
  Status add_loss(Loss loss);
  Status set_initial_deviation(double deviation);

  // An operation reads the current value, which is the last one's result. Within a residual
  // connection, it can read an earlier value of that layer instead, or as well.
  [[nodiscard]] ValueId current_value() const { return current_; }
  Status branch_from(ValueId value);
  Status add_sum(ValueId other);
  Status add_swiglu(ValueId gate, ValueId up);

  struct GroupedAttention {
    ValueId queries, keys, values;
    std::int64_t head_width = 0;
    std::int64_t window = 0;
    double scale = 0;
    double dropout = 0;
  };
  Status add_grouped_attention(const GroupedAttention& attention);

  // For a model whose positions have no table that would limit them.
  void limit_positions(std::int64_t positions);

  Status check_finished() const;

  // A finished model with other layers and parameters, for transforms such as LoRA.
  [[nodiscard]] Description rewritten(std::vector<spec::Layer> layers,
                                      std::vector<spec::Parameter> parameters) const;

  [[nodiscard]] std::span<const spec::Layer> layers() const { return layers_; }
  [[nodiscard]] std::span<const spec::Parameter> parameters() const { return parameters_; }
  [[nodiscard]] std::int64_t vocabulary() const { return vocabulary_; }
  [[nodiscard]] std::int64_t positions() const { return positions_; }
  [[nodiscard]] std::int64_t parameter_count() const;

  // Whether the layer gives a language model's logits.
  [[nodiscard]] bool is_head(const spec::Layer& layer) const {
    return layer.loss && vocabulary_ > 0;
  }

 private:
  Status check_open() const;
  Status check_reads(const std::string& name, std::int64_t width) const;
  Status check_can_read(ValueId value) const;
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
  void append(const spec::Operation& operation, std::int64_t width);
  void append(spec::Node node);

  std::vector<spec::Layer> layers_;
  std::vector<spec::Parameter> parameters_;
  std::map<std::string, ParameterId> parameter_ids_;
  ValueId current_ = layer_input;
  std::int64_t width_ = 0;  // Of the current value; 0 until one has named a width.
  std::int64_t vocabulary_ = 0;
  std::int64_t positions_ = 0;
  double deviation_ = 0;
  bool in_residual_ = false;
  bool follows_residual_ = false;  // The last layer is a residual connection that has ended.
};

}  // namespace headrace::models
