// A model's layers as plain data: each is a graph of operations, and takes no tensor memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "models/graph/operations/attention.hpp"
#include "models/graph/operations/embedding.hpp"
#include "models/graph/operations/identity.hpp"
#include "models/graph/operations/layer_norm.hpp"
#include "models/graph/operations/linear.hpp"
#include "models/graph/operations/pointwise.hpp"
#include "models/graph/operations/positions.hpp"
#include "models/graph/operations/rms_norm.hpp"
#include "models/graph/operations/rotary.hpp"
#include "models/graph/operations/swiglu.hpp"
#include "tensor/layout.hpp"

namespace headrace::models {

// A matrix in a layer's graph: 0 is the layer's input, and the results follow in their order.
using ValueId = std::size_t;
constexpr ValueId layer_input = 0;
constexpr ValueId result_of(std::size_t index) { return index + 1; }

namespace spec {

// Every operation: those that call kernels, and those that become part of an epilogue.
template <typename... Fused>
using UnfusedOr = std::variant<Embedding, Positions, Linear, LayerNorm, RmsNorm, Rotary, Attention,
                               SwiGlu, Identity, Fused...>;
using Unfused = UnfusedOr<>;
using Operation = UnfusedOr<Gelu, Dropout, Scale, Add>;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs;
  std::int64_t width;  // Of its result.

  [[nodiscard]] Traits traits() const;
};

// What the bytes of a quantized weight stand for.
struct Quantized {
  Quantization format;
  Layout plain;        // In f32.
  bool is_transposed;  // As a Linear's. The codes are always [outputs, inputs].

  [[nodiscard]] std::int64_t outputs() const { return plain.shape()[is_transposed ? 0 : 1]; }
  [[nodiscard]] std::int64_t inputs() const { return plain.shape()[is_transposed ? 1 : 0]; }
  [[nodiscard]] QuantizedRows rows_in(const void* memory) const {
    return QuantizedRows::whole(format, memory, outputs(), inputs());
  }
};

struct Parameter {
  std::string name;
  Layout layout;  // As the engine holds it.
  float mean = 0;
  float deviation = 0;
  bool is_uniform = false;  // Or else it starts from a normal distribution.
  bool is_base = false;     // See HEADRACE_PARAMETER_BASE.
  std::optional<Quantized> quantized;

  // With the shape that it has in a file.
  [[nodiscard]] const Layout& plain_layout() const { return quantized ? quantized->plain : layout; }
};

struct ParameterUse {
  ParameterId id;
  bool is_sparse = false;
  bool is_base = false;
};

// One layer of the engine's graph. Each node comes after those that it reads. The last one's result
// is the layer's output, and every other is read by some node.
struct Layer {
  std::string name;
  std::int64_t input_width = 0;  // 0 for token ids.
  std::vector<Node> nodes;
  std::vector<ParameterUse> parameters;
  std::optional<Loss> loss;

  [[nodiscard]] std::int64_t width_of(ValueId value) const {
    return value == layer_input ? input_width : nodes[value - 1].width;
  }
  [[nodiscard]] std::int64_t output_width() const { return width_of(nodes.size()); }

  // How often each value is an input, by ValueId.
  [[nodiscard]] std::vector<int> count_readers() const;

  // Only matrix products take long enough to be worth putting off.
  [[nodiscard]] bool splits_backward() const;
  [[nodiscard]] bool needs_positions() const;

  // Whether it matters to which sample a token belongs, as it also does for dropout's masks.
  [[nodiscard]] bool needs_samples() const {
    return needs_positions() || find<Dropout>() != nullptr;
  }

  // Whether its loss can be computed on the labelled tokens alone, in blocks.
  [[nodiscard]] bool has_blocked_loss() const {
    return loss == Loss::cross_entropy && input_width > 0 && !needs_samples();
  }

  // Whether any of an operation's parameters can have a gradient.
  [[nodiscard]] bool may_train(const Traits& traits) const;

  // An estimate of the forward and backward time for one token in a row of `length`, in
  // floating-point operations at the speed of a matrix product.
  [[nodiscard]] double estimate_cost(std::int64_t length) const;

  template <typename Wanted>
  [[nodiscard]] const Wanted* find() const {
    for (const Node& node : nodes) {
      if (const auto* found = std::get_if<Wanted>(&node.operation)) {
        return found;
      }
    }
    return nullptr;
  }
};

}  // namespace spec
}  // namespace headrace::models
