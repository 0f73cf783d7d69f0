#include "models/graph/spec.hpp"

#include <algorithm>

namespace headrace::models::spec {

Traits Node::traits() const {
  return std::visit([](const auto& known) { return known.traits(); }, operation);
}

std::vector<int> Layer::count_readers() const {
  std::vector<int> readers(nodes.size() + 1);
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) {
      ++readers[input];
    }
  }
  return readers;
}

bool Layer::may_train(const Traits& traits) const {
  return std::ranges::any_of(traits.parameters, [&](ParameterId id) {
    return !std::ranges::find(parameters, id, &ParameterUse::id)->is_base;
  });
}

// A blocked loss does all its work at once, since the halves would each need all the logits.
bool Layer::splits_backward() const {
  const auto defers_product = [&](const Node& node) {
    const Traits traits = node.traits();
    return std::holds_alternative<Linear>(node.operation) && traits.defers_weights &&
           may_train(traits);
  };
  return !has_blocked_loss() && std::ranges::any_of(nodes, defers_product);
}

bool Layer::needs_positions() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.traits().needs_positions; });
}

double Layer::estimate_cost(std::int64_t length) const {
  // Measured: what one value costs in an operation that memory limits, and in a softmax.
  constexpr double cost_of_sweep = 120;
  constexpr double cost_of_logit = 250;

  double total = 0;
  for (const Node& node : nodes) {
    const Traits traits = node.traits();
    Cost cost = traits.cost;
    if (!may_train(traits)) {
      cost.per_input *= 2.0 / 3;  // Two products of the three.
    }
    const auto inputs = static_cast<double>(node.inputs.empty() ? 0 : width_of(node.inputs[0]));
    total += (cost.sweeps * cost_of_sweep + cost.per_input * inputs +
              cost.per_position * static_cast<double>(length)) *
             static_cast<double>(node.width);
  }
  const double cost_of_prediction = loss == Loss::cross_entropy ? cost_of_logit : 1;
  return total + cost_of_prediction * static_cast<double>(output_width());
}

}  // namespace headrace::models::spec
