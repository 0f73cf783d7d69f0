#include "models/graph/description.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace headrace::models {
namespace {

constexpr double usual_deviation = 0.02;

// In a larger table, a step's tokens touch so few rows that a dense gradient would be mostly zeros.
constexpr std::int64_t largest_dense_vocabulary = 8192;

Status check_probability(double probability) {
  if (probability >= 0 && probability < 1 && static_cast<float>(probability) < 1) {
    return {};
  }
  return fail(Code::argument, "a dropout probability must be at least 0 and less than 1, not {}",
              probability);
}

Status check_not_negative(const char* name, double value) {
  if (value >= 0 && value <= std::numeric_limits<float>::max()) {
    return {};
  }
  return fail(Code::argument, "the {} must be finite and not negative, but is {}", name, value);
}

float attention_scale(double given, std::int64_t head_width) {
  return static_cast<float>(static_cast<float>(given) > 0 ? given : 1 / std::sqrt(head_width));
}

}  // namespace

Status Description::add_embedding(const std::string& name, std::int64_t vocabulary,
                                  std::int64_t width, std::optional<std::int64_t> padding) {
  if (!layers_.empty()) {
    return fail(Code::order, "the embedding `{}` must be the model's first operation", name);
  }
  auto table =
      TRY(check_parameter(name, "weight", {vocabulary, width}, 0, deviation_or(usual_deviation)));
  start_layer(name);
  const bool is_sparse = vocabulary > largest_dense_vocabulary;
  append({spec::Embedding{use(std::move(table), is_sparse), vocabulary, padding}, {}, width});
  vocabulary_ = vocabulary;
  return {};
}

Status Description::add_positions(const std::string& name, std::int64_t positions,
                                  std::int64_t width) {
  TRY(check_reads(name, width));
  auto table =
      TRY(check_parameter(name, "weight", {positions, width}, 0, deviation_or(usual_deviation)));
  learn_width(width);
  continue_layer(name);
  append(spec::Positions{use(std::move(table)), positions}, width);
  limit_positions(positions);
  return {};
}

void Description::limit_positions(std::int64_t positions) {
  positions_ = positions_ == 0 ? positions : std::min(positions_, positions);
}

Status Description::add_linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) {
  TRY(check_reads(name, inputs));
  const double deviation = deviation_or(1 / std::sqrt(std::max(1.0, static_cast<double>(inputs))));
  auto weight = TRY(check_parameter(name, "weight", {inputs, outputs}, 0, deviation));
  auto bias = TRY(check_parameter(name, "bias", {outputs}, 0, 0));
  place_product(name, inputs);
  append(spec::Linear{use(std::move(weight)), use(std::move(bias)), false}, outputs);
  return {};
}

Status Description::add_projection(const std::string& name, std::int64_t inputs,
                                   std::int64_t outputs, bool has_bias) {
  TRY(check_reads(name, inputs));
  const double deviation = deviation_or(1 / std::sqrt(std::max(1.0, static_cast<double>(inputs))));
  auto weight = TRY(check_parameter(name, "weight", {outputs, inputs}, 0, deviation));
  auto bias = TRY(check_parameter(name, "bias", {outputs}, 0, 0));
  place_product(name, inputs);
  spec::Linear linear{use(std::move(weight)), std::nullopt, true};
  if (has_bias) {
    linear.bias = use(std::move(bias));
  }
  append(linear, outputs);
  return {};
}

Status Description::add_head(const std::string& name, std::int64_t vocabulary, std::int64_t width) {
  TRY(check_reads(name, width));
  auto weight =
      TRY(check_parameter(name, "weight", {vocabulary, width}, 0, deviation_or(usual_deviation)));
  place_product(name, width);
  append(spec::Linear{use(std::move(weight)), std::nullopt, true}, vocabulary);
  return {};
}

Status Description::add_layer_norm(const std::string& name, std::int64_t width, double epsilon) {
  TRY(check_reads(name, width));
  TRY(check_not_negative("epsilon", epsilon));
  auto weight = TRY(check_parameter(name, "weight", {width}, 1, 0));
  auto bias = TRY(check_parameter(name, "bias", {width}, 0, 0));
  learn_width(width);
  if (!in_residual_) {
    start_layer(name);
  }
  append(spec::LayerNorm{use(std::move(weight)), use(std::move(bias)), static_cast<float>(epsilon)},
         width);
  return {};
}

Status Description::add_rms_norm(const std::string& name, std::int64_t width, double epsilon) {
  TRY(check_open());
  TRY(check_not_negative("epsilon", epsilon));
  auto weight = TRY(check_parameter(name, "weight", {width}, 1, 0));
  if (width_ % width != 0) {
    return fail(
        Code::argument,
        "`{}` has a width of {}, which does not divide the {} that the operation before it gives",
        name, width, width_);
  }
  learn_width(width);
  if (!in_residual_) {
    start_layer(name);
  }
  append(spec::RmsNorm{use(std::move(weight)), width_ / width, static_cast<float>(epsilon)},
         width_);
  return {};
}

Status Description::add_rotary(std::span<const double> frequencies, double scale) {
  TRY(check_open());
  TRY(check_not_negative("scale", scale));
  if (frequencies.empty() || frequencies.size() > most_rotary_frequencies) {
    return fail(Code::argument, "rotary positions need heads of 2 to {} columns, not {}",
                2 * most_rotary_frequencies, 2 * frequencies.size());
  }
  for (const double frequency : frequencies) {
    TRY(check_not_negative("frequency", frequency));
  }
  if (width_ == 0 || width_ % (2 * std::ssize(frequencies)) != 0) {
    return fail(
        Code::argument,
        "rotary positions for heads of {} cannot follow an operation that gives a width of {}",
        2 * frequencies.size(), width_);
  }
  continue_layer("rotary");
  append(spec::Rotary{{frequencies.begin(), frequencies.end()}, static_cast<float>(scale)}, width_);
  return {};
}

Status Description::add_gelu() {
  TRY(check_open());
  continue_layer("gelu");
  append(spec::Gelu{}, width_);
  return {};
}

Status Description::add_attention(std::int64_t heads, double scale, double dropout) {
  TRY(check_open());
  TRY(check_not_negative("scale", scale));
  TRY(check_probability(dropout));
  if (width_ == 0) {
    return fail(Code::order,
                "attention must follow the operation that gives its queries, keys and values");
  }
  const std::int64_t width = width_ / 3;
  if (heads < 1 || width_ % 3 != 0 || width % heads != 0) {
    return fail(Code::argument,
                "a width of {} does not divide into queries, keys and values of {} heads", width_,
                heads);
  }
  const std::int64_t head_width = width / heads;
  continue_layer("attention");
  append(spec::Attention{heads, attention_scale(scale, head_width), static_cast<float>(dropout)},
         width);
  return {};
}

Status Description::add_dropout(double probability) {
  TRY(check_open());
  TRY(check_probability(probability));
  if (probability > 0) {
    continue_layer("dropout");
    append(spec::Dropout{static_cast<float>(probability)}, width_);
  }
  return {};
}

Status Description::begin_residual(const std::string& name) {
  TRY(check_open());
  if (in_residual_) {
    return fail(Code::order, "`{}` begins inside `{}`, but residual connections do not nest", name,
                layers_.back().name);
  }
  start_layer(name);
  in_residual_ = true;
  return {};
}

Status Description::end_residual() {
  if (!in_residual_) {
    return fail(Code::order, "no residual connection has begun");
  }
  const spec::Layer& layer = layers_.back();
  if (layer.input_width != width_) {
    return fail(Code::argument,
                "the residual connection `{}` begins at a width of {}, and cannot end at {}",
                layer.name, layer.input_width, width_);
  }
  const std::vector<int> readers = layer.count_readers();
  for (ValueId value = result_of(0); value < readers.size(); ++value) {
    if (readers[value] == 0 && value != current_) {
      return fail(Code::order, "the residual connection `{}` has a branch that nothing reads",
                  layer.name);
    }
  }
  TRY(add_sum(layer_input));
  in_residual_ = false;
  follows_residual_ = true;
  return {};
}

Status Description::branch_from(ValueId value) {
  TRY(check_can_read(value));
  current_ = value;
  width_ = layers_.back().width_of(value);
  return {};
}

Status Description::add_sum(ValueId other) {
  TRY(check_can_read(other));
  if (const std::int64_t width = layers_.back().width_of(other); width != width_) {
    return fail(Code::argument, "a width of {} cannot be added to one of {}", width, width_);
  }
  append({spec::Add{}, {current_, other}, width_});
  return {};
}

Status Description::add_swiglu(ValueId gate, ValueId up) {
  TRY(check_can_read(gate));
  TRY(check_can_read(up));
  const std::int64_t width = layers_.back().width_of(gate);
  if (const std::int64_t other = layers_.back().width_of(up); other != width) {
    return fail(Code::argument, "a gate of width {} cannot multiply a width of {}", width, other);
  }
  append({spec::SwiGlu{}, {gate, up}, width});
  return {};
}

Status Description::add_grouped_attention(const GroupedAttention& attention) {
  const auto& [queries, keys, values, head_width, window, scale, dropout] = attention;
  for (const ValueId value : {queries, keys, values}) {
    TRY(check_can_read(value));
  }
  TRY(check_not_negative("scale", scale));
  TRY(check_not_negative("window", static_cast<double>(window)));
  TRY(check_probability(dropout));
  const spec::Layer& layer = layers_.back();
  const std::int64_t width = layer.width_of(queries);
  const std::int64_t key_width = layer.width_of(keys);
  if (head_width < 1 || key_width < 1 || key_width % head_width != 0 || width % key_width != 0 ||
      layer.width_of(values) != key_width) {
    return fail(
        Code::argument,
        "queries, keys and values of widths {}, {} and {} are not heads of {}, with as many "
        "keys as values and a whole number of queries for each",
        width, key_width, layer.width_of(values), head_width);
  }
  const spec::Attention operation{width / head_width, attention_scale(scale, head_width),
                                  static_cast<float>(dropout), window};
  append({operation, {queries, keys, values}, width});
  return {};
}

Status Description::add_loss(Loss loss) {
  TRY(check_open());
  if (in_residual_) {
    return fail(Code::order, "the residual connection `{}` has not ended", layers_.back().name);
  }
  if (parameters_.empty()) {
    return fail(Code::order, "a loss must follow some operation that has parameters");
  }
  continue_layer("loss");
  layers_.back().loss = loss;
  return {};
}

Status Description::set_initial_deviation(double deviation) {
  TRY(check_open());
  TRY(check_not_negative("deviation", deviation));
  deviation_ = deviation;
  return {};
}

Status Description::check_finished() const {
  if (layers_.empty() || !layers_.back().loss) {
    return fail(Code::order, "the model is not finished: it must end with a loss");
  }
  return {};
}

Description Description::rewritten(std::vector<spec::Layer> layers,
                                   std::vector<spec::Parameter> parameters) const {
  Description model = *this;
  model.layers_ = std::move(layers);
  model.parameters_ = std::move(parameters);
  return model;
}

std::int64_t Description::parameter_count() const {
  std::int64_t count = 0;
  for (const spec::Parameter& parameter : parameters_) {
    count += parameter.plain_layout().elements();
  }
  return count;
}

Status Description::check_open() const {
  if (!layers_.empty() && layers_.back().loss) {
    return fail(Code::order, "the model has ended with its loss");
  }
  return {};
}

Status Description::check_reads(const std::string& name, std::int64_t width) const {
  TRY(check_open());
  if (width_ != 0 && width != width_) {
    return fail(Code::argument, "`{}` reads a width of {}, but the operation before it gives {}",
                name, width, width_);
  }
  return {};
}

// Elsewhere any operation may start a new layer, and only one value passes from layer to layer.
Status Description::check_can_read(ValueId value) const {
  if (!in_residual_ || value > layers_.back().nodes.size()) {
    return fail(Code::order, "value {} is not in an open residual connection", value);
  }
  return {};
}

Result<spec::Parameter> Description::check_parameter(const std::string& name, const char* suffix,
                                                     std::initializer_list<std::int64_t> shape,
                                                     double mean, double deviation) const {
  if (name.empty()) {
    return fail(Code::argument, "the name is empty");
  }
  if (std::min(shape) < 1) {
    return fail(Code::argument, "the sizes of `{}` must be positive, but one is {}", name,
                std::min(shape));
  }
  const std::string full_name = name + "." + suffix;
  const Layout layout = TRY(Layout::make(DType::f32, shape).within(full_name));
  const auto tied = parameter_ids_.find(full_name);
  if (tied != parameter_ids_.end() && parameters_[tied->second].layout != layout) {
    return fail(Code::argument, "`{}` is {} already, and cannot be shared as {}", full_name,
                to_string(parameters_[tied->second].layout), to_string(layout));
  }
  return spec::Parameter{full_name, layout, static_cast<float>(mean),
                         static_cast<float>(deviation)};
}

double Description::deviation_or(double usual) const { return deviation_ > 0 ? deviation_ : usual; }

bool Description::product_starts_layer() const {
  if (layers_.empty() || in_residual_) {
    return layers_.empty();
  }
  const spec::Layer& last = layers_.back();
  const bool is_lone_norm = last.nodes.size() == 1 && (last.find<spec::LayerNorm>() != nullptr ||
                                                       last.find<spec::RmsNorm>() != nullptr);
  return !is_lone_norm;
}

// The operations before the first that names a width leave it as it is.
void Description::learn_width(std::int64_t width) {
  if (width_ != 0) {
    return;
  }
  width_ = width;
  for (spec::Layer& layer : layers_) {
    layer.input_width = width;
    for (spec::Node& node : layer.nodes) {
      node.width = width;
    }
  }
}

void Description::start_layer(const std::string& name) {
  const bool is_taken = std::ranges::find(layers_, name, &spec::Layer::name) != layers_.end();
  layers_.push_back({.name = is_taken ? fmt::format("{}#{}", name, layers_.size()) : name,
                     .input_width = width_});
  current_ = layer_input;
  follows_residual_ = false;
}

void Description::continue_layer(const std::string& name) {
  if (layers_.empty() || follows_residual_) {
    start_layer(name);
  }
}

void Description::place_product(const std::string& name, std::int64_t inputs) {
  learn_width(inputs);
  if (product_starts_layer()) {
    start_layer(name);
  }
}

ParameterId Description::use(spec::Parameter parameter, bool is_sparse) {
  const auto [entry, is_new] = parameter_ids_.emplace(parameter.name, parameters_.size());
  if (is_new) {
    parameters_.push_back(std::move(parameter));
  }
  const ParameterId id = entry->second;
  std::vector<spec::ParameterUse>& uses = layers_.back().parameters;
  if (const auto earlier = std::ranges::find(uses, id, &spec::ParameterUse::id);
      earlier != uses.end()) {
    earlier->is_sparse = earlier->is_sparse && is_sparse;
  } else {
    uses.push_back({id, is_sparse});
  }
  return id;
}

void Description::append(const spec::Operation& operation, std::int64_t width) {
  append({operation, {current_}, width});
}

void Description::append(spec::Node node) {
  std::vector<spec::Node>& nodes = layers_.back().nodes;
  current_ = result_of(nodes.size());
  width_ = node.width;
  nodes.push_back(std::move(node));
}

}  // namespace headrace::models
