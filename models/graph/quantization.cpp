#include "models/graph/quantization.hpp"

#include <array>
#include <map>
#include <set>

#include "models/graph/lora.hpp"

namespace headrace::models {
namespace {

// Whether each weight that can be quantized is stored as [outputs, inputs].
std::map<ParameterId, bool> quantizable_weights(const Description& model) {
  std::map<ParameterId, bool> weights;
  std::set<ParameterId> excluded;
  for (const spec::Layer& layer : model.layers()) {
    for (const spec::Node& node : layer.nodes) {
      const auto* linear = std::get_if<spec::Linear>(&node.operation);
      if (linear == nullptr || model.is_head(layer) ||
          !model.parameters()[linear->weight].is_base ||
          weights.emplace(linear->weight, linear->is_transposed).first->second !=
              linear->is_transposed) {
        const std::vector<ParameterId> others = node.traits().parameters;
        excluded.insert(others.begin(), others.end());
      }
    }
  }
  std::erase_if(weights, [&](const auto& weight) { return excluded.contains(weight.first); });
  return weights;
}

}  // namespace

const char* name_of(Quantization format) { return format == Quantization::nf4 ? "nf4" : "int8"; }

Result<Quantization> quantization_named(std::string_view name) {
  for (const Quantization format : {Quantization::int8, Quantization::nf4}) {
    if (name == name_of(format)) {
      return format;
    }
  }
  return fail(Code::argument, "weights are quantized to int8 or nf4, not \"{}\"", name);
}

std::optional<Quantization> quantization_of(const Description& model) {
  for (const spec::Parameter& parameter : model.parameters()) {
    if (parameter.quantized) {
      return parameter.quantized->format;
    }
  }
  return std::nullopt;
}

Result<Description> quantized(const Description& model, Quantization format,
                              const std::function<bool(ParameterId)>& is_f16) {
  if (const std::optional<Quantization> earlier = quantization_of(model)) {
    return fail(Code::order, "the model is quantized to {} already", name_of(*earlier));
  }
  const std::map<ParameterId, bool> weights = quantizable_weights(model);
  if (weights.empty()) {
    return fail(Code::argument, "the model has no projection that could be quantized");
  }
  std::vector<spec::Parameter> parameters = narrowed_parameters(model, DType::f16, is_f16);
  for (const auto& [id, is_transposed] : weights) {
    spec::Parameter& parameter = parameters[id];
    const spec::Quantized held{format, parameter.layout.with_dtype(DType::f32), is_transposed};
    const std::int64_t bytes = QuantizedRows::bytes(format, held.outputs(), held.inputs());
    parameter.layout = TRY(Layout::make(DType::u8, std::array{bytes}));
    parameter.quantized = held;
  }
  std::vector<spec::Layer> layers(model.layers().begin(), model.layers().end());
  for (spec::Layer& layer : layers) {
    for (spec::Node& node : layer.nodes) {
      auto* linear = std::get_if<spec::Linear>(&node.operation);
      if (linear != nullptr && weights.contains(linear->weight)) {
        linear->quantization = format;
      }
    }
  }
  return model.rewritten(std::move(layers), std::move(parameters));
}

}  // namespace headrace::models
