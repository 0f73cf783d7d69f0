#include "graph/graph.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace headrace {
namespace {

const char* describe_role(Graph::Role role) {
  return role == Graph::Role::base ? "base " : role == Graph::Role::frozen ? "frozen " : "";
}

// Such as those of a quantized weight.
bool holds_codes(DType dtype) {
  constexpr std::array integers{DType::i8, DType::i16, DType::i32, DType::i64,
                                DType::u8, DType::u16, DType::u32, DType::u64};
  return std::ranges::find(integers, dtype) != integers.end();
}

Status check_cost(std::string_view layer, double cost) {
  // The bound keeps the planner's sums of squares finite.
  if (std::isnan(cost) || cost < 0 || cost > 1e100) {
    return fail(Code::argument, "layer \"{}\" has a cost of {}, which is not from 0 to 1e100",
                layer, cost);
  }
  return {};
}

Status check_sizes(std::initializer_list<double> sizes) {
  const double least = std::ranges::min(sizes);
  return least < 0 ? fail(Code::argument, "a size cannot be {} bytes", least) : Status();
}

// Before an index names the new item, so that running out of memory changes nothing.
template <typename Item>
void make_room_for_one(std::vector<Item>& items) {
  items.reserve(std::bit_ceil(items.size() + 1));
}

}  // namespace

Result<int> Graph::add_layer(std::string_view name, double cost) {
  TRY(check_cost(name, cost));
  layers_.push_back({.name = std::string(name), .cost = cost});
  return static_cast<int>(layers_.size()) - 1;
}

Status Graph::set_costs(int layer, const MeasuredCosts& costs) {
  TRY(check_layer(layer));
  for (const double cost :
       {costs.forward_seconds, costs.backward_input_seconds, costs.backward_weight_seconds,
        static_cast<double>(costs.activation_bytes)}) {
    TRY(check_cost(layers_[layer].name, cost));
  }
  layers_[layer].measured = costs;
  return {};
}

Status Graph::set_memory(int layer, const LayerMemory& memory) {
  TRY(check_layer(layer));
  TRY(check_sizes({memory.kept, memory.output, memory.weight_half, memory.scratch}));
  layers_[layer].memory = memory;
  return {};
}

Status Graph::set_copies(int layer, double bytes) {
  TRY(check_layer(layer));
  TRY(check_sizes({bytes}));
  layers_[layer].copy_bytes = bytes;
  return {};
}

Status Graph::set_program_memory(const ProgramMemory& memory) {
  TRY(check_sizes({memory.cpu, memory.gpu, memory.loaded, memory.optimizer_per_element}));
  program_ = memory;
  return {};
}

Status Graph::split_backward(int layer) {
  TRY(check_layer(layer));
  layers_[layer].splits_backward = true;
  return {};
}

Status Graph::add_input(int layer, std::string_view name) {
  TRY(check_declaration(layer, name));
  std::vector<std::string>& inputs = layers_[layer].inputs;
  if (std::ranges::find(inputs, name) == inputs.end()) {
    inputs.emplace_back(name);
  }
  return {};
}

Status Graph::add_output(int layer, std::string_view name) {
  TRY(check_declaration(layer, name));
  std::string own_name(name);
  make_room_for_one(layers_[layer].outputs);
  const auto [producer, is_new] = producers_.emplace(name, layer);
  if (!is_new) {
    return fail(Code::argument, "\"{}\" is produced by layer {} already", name, producer->second);
  }
  layers_[layer].outputs.push_back(std::move(own_name));
  return {};
}

Status Graph::add_parameter(int layer, std::string_view name, const Layout& layout, Role role,
                            bool sparse) {
  TRY(check_declaration(layer, name));
  const bool is_quantized = role == Role::base && holds_codes(layout.dtype());
  if (!is_trainable(layout.dtype()) && !is_quantized) {
    return fail(Code::argument,
                "parameter \"{}\" is {}, not f32, f16 or bf16; only a base weight may be integers",
                name, to_string(layout));
  }
  if (sparse && layout.shape().empty()) {
    return fail(Code::argument, "parameter \"{}\" is a scalar, so it has no rows to be sparse in",
                name);
  }
  Weight added{std::string(name), layout, role, layer};
  make_room_for_one(weights_);
  make_room_for_one(layers_[layer].uses);
  const auto [entry, is_new] = weight_indices_.emplace(name, weights_.size());
  if (is_new) {
    weights_.push_back(std::move(added));
  }
  Weight& weight = weights_[entry->second];
  if (weight.layout != layout || weight.role != role) {
    return fail(Code::argument, "tied parameter \"{}\" is {}{} in layer {} but {}{} in layer {}",
                name, describe_role(weight.role), to_string(weight.layout), weight.first_layer,
                describe_role(role), to_string(layout), layer);
  }
  std::vector<Use>& uses = layers_[layer].uses;
  if (std::ranges::find(uses, entry->second, &Use::weight) != uses.end()) {
    return fail(Code::argument, "layer {} has a parameter \"{}\" already", layer, name);
  }
  uses.push_back({entry->second, sparse});
  weight.first_layer = std::min(weight.first_layer, layer);
  return {};
}

Status Graph::set_attribute(std::string_view name, std::string_view value) {
  if (name.empty() || value.empty()) {
    return fail(Code::argument, "the name or the value is null or empty");
  }
  attributes_.insert_or_assign(std::string(name), std::string(value));
  return {};
}

Result<const Graph::Weight*> Graph::find_weight(std::string_view name) const {
  const auto entry = weight_indices_.find(name);
  if (entry == weight_indices_.end()) {
    return fail(Code::argument, "the model has no parameter \"{}\"", name);
  }
  return &weights_[entry->second];
}

Terms Graph::terms() const {
  Terms terms = {{"the number of layers", std::to_string(layers_.size())}};
  for (std::size_t index = 0; index < weights_.size(); ++index) {
    const Weight& weight = weights_[index];
    terms.emplace_back(fmt::format("parameter {}", index),
                       fmt::format("\"{}\" {}{}", weight.name, describe_role(weight.role),
                                   to_string(weight.layout)));
  }
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    std::string text = fmt::format("\"{}\"", layer.name);
    for (const std::string& input : layer.inputs) {
      text += fmt::format(", reading \"{}\"", input);
    }
    for (const std::string& output : layer.outputs) {
      text += fmt::format(", giving \"{}\"", output);
    }
    for (const Use& use : layer.uses) {
      text +=
          fmt::format(", using \"{}\"{}", weights_[use.weight].name, use.sparse ? " by rows" : "");
    }
    text += layer.splits_backward ? ", splitting its backward" : "";
    terms.emplace_back(fmt::format("layer {}", index), text);
  }
  for (const auto& [name, value] : attributes_) {
    terms.emplace_back(fmt::format("the attribute \"{}\"", name), value);
  }
  terms.emplace_back("what the host allows", std::to_string(allowances_));
  return terms;
}

Status Graph::check_layer(int layer) const {
  if (layer < 0 || layer >= std::ssize(layers_)) {
    return fail(Code::argument, "there is no layer {} in a graph of {}", layer, layers_.size());
  }
  return {};
}

Status Graph::check_declaration(int layer, std::string_view name) const {
  TRY(check_layer(layer));
  if (name.empty()) {
    return fail(Code::argument, "the name is null or empty");
  }
  return {};
}

}  // namespace headrace
