#include "models/graph/fusion.hpp"

#include <concepts>
#include <utility>

namespace headrace::models {
namespace {

template <typename Operation>
concept IsPointwise = requires(const Operation& operation) {
  { operation.forward() } -> std::same_as<Pointwise>;
};

class Fuser {
 public:
  Fuser(const spec::Layer& layer, bool converts_input)
      : layer_(layer), converts_input_(converts_input), readers_(layer.count_readers()) {}

  std::vector<Step> run() && {
    for (const spec::Node& node : layer_.nodes) {
      std::visit([&](const auto& operation) { take(operation, node); }, node.operation);
      fused_values_.push_back(last_result());
    }
    if (steps_.empty()) {
      add_copy(layer_input);
    }
    return std::move(steps_);
  }

 private:
  template <std::convertible_to<spec::Unfused> Operation>
  void take(const Operation& operation, const spec::Node& node) {
    Step step{operation, operation.traits(), {}, node.width, salt()};
    if (!layer_.may_train(step.traits)) {
      step.traits.defers_weights = false;
      if (step.traits.inputs_read == InputsRead::for_weights) {
        step.traits.inputs_read = InputsRead::never;
      }
    }
    for (const ValueId input : node.inputs) {
      step.inputs.push_back(operand(input));
    }
    steps_.push_back(std::move(step));
  }

  template <IsPointwise Operation>
  void take(const Operation& operation, const spec::Node& node) {
    FusedPointwise fused{operation.forward(), operation.backward()};
    fused.forward.salt = fused.backward.salt = salt();
    step_to_extend(node.inputs[0]).pointwise.push_back(fused);
  }

  void take(const spec::Add& /*add*/, const spec::Node& node) {
    ValueId extended = node.inputs[0];
    ValueId addend = node.inputs[1];
    if (can_extend(addend)) {
      std::swap(extended, addend);
    }
    step_to_extend(extended).addend = fused_values_[addend];
  }

  // The index of the node that is being taken.
  [[nodiscard]] std::uint64_t salt() const { return fused_values_.size() - 1; }
  [[nodiscard]] ValueId last_result() const { return steps_.size(); }

  // An epilogue changes a result in place, and its addend comes last.
  [[nodiscard]] bool can_extend(ValueId value) const {
    return value != layer_input && fused_values_[value] == last_result() && readers_[value] == 1 &&
           !steps_.back().addend;
  }

  Step& step_to_extend(ValueId value) {
    if (!can_extend(value)) {
      add_copy(value);
    }
    return steps_.back();
  }

  ValueId operand(ValueId value) {
    if (value != layer_input || !converts_input_) {
      return fused_values_[value];
    }
    if (!converted_input_) {
      add_copy(layer_input);
      converted_input_ = last_result();
    }
    return *converted_input_;
  }

  void add_copy(ValueId value) {
    steps_.push_back({spec::Identity{}, {}, {fused_values_[value]}, layer_.width_of(value)});
  }

  const spec::Layer& layer_;
  bool converts_input_;
  std::vector<int> readers_;
  std::vector<ValueId> fused_values_{layer_input};  // What each of the nodes' values has become.
  std::optional<ValueId> converted_input_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> fuse(const spec::Layer& layer, bool converts_input) {
  return Fuser(layer, converts_input).run();
}

}  // namespace headrace::models
