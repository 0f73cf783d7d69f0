#include "models/graph/lora.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace headrace::models {
namespace {

std::string module_of(const Description& model, const spec::Linear& linear) {
  const std::string& weight = model.parameters()[linear.weight].name;
  return weight.substr(0, weight.rfind('.'));
}

class AdapterInserter {
 public:
  AdapterInserter(const Description& model, const Lora& lora)
      : model_(model),
        lora_(lora),
        parameters_(model.parameters().begin(), model.parameters().end()) {}

  Result<AdaptedModel> run() && {
    std::vector<spec::Layer> layers;
    for (const spec::Layer& layer : model_.layers()) {
      layers.push_back(TRY(rewrite(layer)));
    }
    AdaptedModel adapted{model_.rewritten(std::move(layers), std::move(parameters_))};
    for (const auto& [weight, adapter] : adapters_) {
      adapted.adapters.push_back(adapter);
    }
    return adapted;
  }

 private:
  static ValueId append(spec::Layer& layer, spec::Node node) {
    layer.nodes.push_back(std::move(node));
    return layer.nodes.size();
  }

  Result<spec::Layer> rewrite(const spec::Layer& original) {
    spec::Layer layer = original;
    layer.nodes.clear();
    std::vector<ValueId> new_ids{layer_input};
    for (spec::Node node : original.nodes) {
      for (ValueId& input : node.inputs) {
        input = new_ids[input];
      }
      const auto* linear = std::get_if<spec::Linear>(&node.operation);
      if (linear == nullptr || !lora_.modules.contains(module_of(model_, *linear))) {
        new_ids.push_back(append(layer, node));
        continue;
      }
      const Adapter adapter = TRY(adapter_for(*linear, layer.width_of(node.inputs[0]), node.width));
      const ValueId update = append_update(layer, adapter, node.inputs[0], node.width);
      const ValueId base = append(layer, node);
      new_ids.push_back(append(layer, {spec::Add{}, {base, update}, node.width}));
    }
    return layer;
  }

  // The scale comes between the two products, where there is least to multiply.
  ValueId append_update(spec::Layer& layer, const Adapter& adapter, ValueId input,
                        std::int64_t outputs) const {
    for (const ParameterId id : {adapter.a, adapter.b}) {
      if (std::ranges::find(layer.parameters, id, &spec::ParameterUse::id) ==
          layer.parameters.end()) {
        layer.parameters.push_back({id});
      }
    }
    const auto product = [](ParameterId weight) {
      return spec::Linear{.weight = weight, .is_transposed = true, .is_low_rank = true};
    };
    ValueId value = input;
    if (lora_.dropout > 0) {
      value = append(
          layer,
          {spec::Dropout{static_cast<float>(lora_.dropout)}, {value}, layer.width_of(input)});
    }
    value = append(layer, {product(adapter.a), {value}, lora_.rank});
    value = append(layer, {spec::Scale{static_cast<float>(lora_.scale)}, {value}, lora_.rank});
    return append(layer, {product(adapter.b), {value}, outputs});
  }

  // As in PEFT, A starts uniform within 1 / sqrt(inputs), and B at zero.
  Result<Adapter> adapter_for(const spec::Linear& linear, std::int64_t inputs,
                              std::int64_t outputs) {
    if (const auto known = adapters_.find(linear.weight); known != adapters_.end()) {
      if (known->second.is_transposed != linear.is_transposed) {
        return fail(Code::argument, "`{}` is used in both orientations, so it can have no adapter",
                    module_of(model_, linear));
      }
      return known->second;
    }
    const std::string name = module_of(model_, linear);
    const Adapter adapter{linear.weight, linear.is_transposed, parameters_.size(),
                          parameters_.size() + 1};
    const Layout a = TRY(Layout::make(DType::f32, std::array{lora_.rank, inputs}));
    const Layout b = TRY(Layout::make(DType::f32, std::array{outputs, lora_.rank}));
    const auto deviation = static_cast<float>(1 / std::sqrt(3 * inputs));
    parameters_.push_back(
        {.name = name + ".lora_A.weight", .layout = a, .deviation = deviation, .is_uniform = true});
    parameters_.push_back({.name = name + ".lora_B.weight", .layout = b});
    adapters_.emplace(linear.weight, adapter);
    return adapter;
  }

  const Description& model_;
  const Lora& lora_;
  std::vector<spec::Parameter> parameters_;
  std::map<ParameterId, Adapter> adapters_;  // By the weight that each adapts.
};

}  // namespace

std::vector<spec::Parameter> narrowed_parameters(
    const Description& model, DType dtype, const std::function<bool(ParameterId)>& is_narrow) {
  std::set<ParameterId> position_tables;
  for (const spec::Layer& layer : model.layers()) {
    for (const spec::Node& node : layer.nodes) {
      if (const auto* positions = std::get_if<spec::Positions>(&node.operation)) {
        position_tables.insert(positions->table);
      }
    }
  }
  std::vector<spec::Parameter> parameters(model.parameters().begin(), model.parameters().end());
  for (ParameterId id = 0; id < parameters.size(); ++id) {
    Layout& layout = parameters[id].layout;
    if (layout.shape().size() == 2 && !position_tables.contains(id) && is_narrow(id)) {
      layout = layout.with_dtype(dtype);
    }
  }
  return parameters;
}

Description frozen(const Description& model, const std::function<bool(ParameterId)>& is_narrow) {
  std::vector<spec::Layer> layers(model.layers().begin(), model.layers().end());
  for (spec::Layer& layer : layers) {
    for (spec::ParameterUse& use : layer.parameters) {
      use = {.id = use.id, .is_base = true};
    }
  }
  std::vector<spec::Parameter> parameters = narrowed_parameters(model, DType::bf16, is_narrow);
  for (spec::Parameter& parameter : parameters) {
    parameter.is_base = true;
  }
  return model.rewritten(std::move(layers), std::move(parameters));
}

std::set<std::string> adaptable_modules(const Description& model) {
  std::set<std::string> names;
  for (const spec::Layer& layer : model.layers()) {
    for (const spec::Node& node : layer.nodes) {
      if (const auto* linear = std::get_if<spec::Linear>(&node.operation);
          linear != nullptr && !model.is_head(layer)) {
        names.insert(module_of(model, *linear));
      }
    }
  }
  return names;
}

std::set<std::string> kinds_of(const std::set<std::string>& modules) {
  std::set<std::string> kinds;
  for (const std::string& name : modules) {
    kinds.insert(name.substr(name.rfind('.') + 1));
  }
  return kinds;
}

Result<std::set<std::string>> modules_named(const Description& model,
                                            std::span<const std::string> targets) {
  const std::set<std::string> all = adaptable_modules(model);
  if (all.empty()) {
    return fail(Code::argument, "the model has no projection that could take an adapter");
  }
  std::set<std::string> chosen;
  for (const std::string& target : targets) {
    const auto matches = [&](const std::string& name) {
      return name == target || name.ends_with("." + target);
    };
    if (std::ranges::none_of(all, matches)) {
      return fail(Code::argument,
                  "the LoRA target `{}` is none of the blocks' projections, which are {}", target,
                  fmt::join(kinds_of(all), ", "));
    }
    std::ranges::copy_if(all, std::inserter(chosen, chosen.end()), matches);
  }
  return targets.empty() ? all : chosen;
}

Result<AdaptedModel> with_lora(const Description& model, const Lora& lora) {
  constexpr std::int64_t largest_rank = 1 << 14;
  if (lora.rank < 1 || lora.rank > largest_rank) {
    return fail(Code::argument, "LoRA's rank must be from 1 to {}, not {}", largest_rank,
                lora.rank);
  }
  if (const auto scale = static_cast<float>(lora.scale); !std::isfinite(scale) || scale <= 0) {
    return fail(Code::argument, "LoRA's alpha must be a positive number");
  }
  if (const auto dropout = static_cast<float>(lora.dropout);
      std::isnan(dropout) || dropout < 0 || dropout >= 1) {
    return fail(Code::argument, "LoRA's dropout must be at least 0 and less than 1, not {}",
                lora.dropout);
  }
  return AdapterInserter(model, lora).run();
}

}  // namespace headrace::models
