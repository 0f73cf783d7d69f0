#include "models/runtime/layer_bytes.hpp"

#include <algorithm>
#include <limits>
#include <ranges>

#include "models/graph/blocked_loss.hpp"

namespace headrace::models {
namespace {

// The sizes that one direction of a layer asks of the two scratch memories that all layers use.
struct ScratchRequests {
  std::int64_t for_layer = 0;
  std::vector<std::int64_t> for_kernels;
};

class ByteCounter {
 public:
  ByteCounter(const Description& model, MicroBatchSize size, const Footprint& footprint,
              bool keeps_copies)
      : model_(model), size_(size), footprint_(footprint), keeps_copies_(keeps_copies) {}

  std::vector<LayerBytes> count() && {
    for (std::size_t index = 0; index < model_.layers().size(); ++index) {
      count_layer(model_.layers()[index], index == 0);
    }
    const std::int64_t shared = shared_scratch();
    for (LayerBytes& layer : layers_) {
      layer.scratch += shared;
    }
    return std::move(layers_);
  }

 private:
  void count_layer(const spec::Layer& layer, bool is_first) {
    const DType dtype = footprint_.dtype();
    const auto element_bytes = static_cast<std::int64_t>(size_of(dtype));
    const LayerPlan plan = make_plan(layer, is_first ? DType::f32 : dtype, footprint_);
    const std::int64_t tokens = tokens_at_once(layer);
    const std::int64_t stash = tokens * plan.stash_bytes_beside(!layer.loss);

    LayerBytes& bytes = layers_.emplace_back();
    // A forward that keeps nothing has its stash in the caller's scratch, as a block of the loss
    // has, with its input and that input's gradient.
    bytes.scratch = stash;
    if (layer.has_blocked_loss()) {
      bytes.scratch += 2 * tokens * layer.input_width * element_bytes;
    } else {
      bytes.stash = stash;
    }
    if (!layer.loss) {
      bytes.output = tokens * layer.output_width() * element_bytes;
    }
    if (layer.splits_backward() && !is_first) {
      bytes.weight_stash = tokens * plan.weight_stash_bytes;
    }
    forwards_.push_back({tokens * plan.forward_scratch_bytes});
    backwards_.push_back({tokens * (plan.scratch_bytes + plan.weight_stash_bytes)});
    for (const spec::Node& node : layer.nodes) {
      if (const auto* linear = std::get_if<spec::Linear>(&node.operation)) {
        count_product(layer, node, *linear, tokens);
      } else if (const auto* attention = std::get_if<spec::Attention>(&node.operation)) {
        count_attention(layer, node, *attention);
      }
    }
  }

  [[nodiscard]] std::int64_t tokens_at_once(const spec::Layer& layer) const {
    return layer.has_blocked_loss()
               ? std::min(size_.tokens(),
                          BlockedLoss::usual_block(layer.output_width(), footprint_))
               : size_.tokens();
  }

  void count_product(const spec::Layer& layer, const spec::Node& node, const spec::Linear& linear,
                     std::int64_t tokens) {
    const ProductShape shape{.tokens = tokens,
                             .inputs = layer.width_of(node.inputs[0]),
                             .outputs = node.width,
                             .is_transposed = linear.is_transposed,
                             .dtype = linear.quantization
                                          ? DType::u8
                                          : model_.parameters()[linear.weight].layout.dtype()};
    const std::int64_t copy = footprint_.weight_copy(shape);
    std::vector<std::int64_t>& backward = backwards_.back().for_kernels;
    if (keeps_copies_) {
      layers_.back().weight_copies += copy;
    }
    forwards_.back().for_kernels.push_back(footprint_.product(shape) + (keeps_copies_ ? 0 : copy));
    backward.push_back(footprint_.product(shape.transposed()));
    if (layer.may_train(node.traits())) {
      backward.push_back(footprint_.weight_gradient(shape));
    }
  }

  void count_attention(const spec::Layer& layer, const spec::Node& node,
                       const spec::Attention& attention) {
    const AttentionShape shape{
        .samples = size_.samples,
        .length = size_.length,
        .heads = attention.heads,
        .head_width = node.width / attention.heads,
        .window = attention.window,
        .is_grouped = node.inputs.size() > 1 && layer.width_of(node.inputs[1]) < node.width};
    forwards_.back().for_kernels.push_back(footprint_.attention(shape));
    backwards_.back().for_kernels.push_back(footprint_.attention_gradient(shape));
  }

  // Nearly every rank has a layer of each kind that needs much of it, so all are charged alike.
  [[nodiscard]] std::int64_t shared_scratch() const {
    std::vector<std::int64_t> for_layers;
    std::vector<std::int64_t> for_kernels;
    for (const ScratchRequests& forward : forwards_) {
      for_layers.push_back(forward.for_layer);
      std::ranges::copy(forward.for_kernels, std::back_inserter(for_kernels));
    }
    for (const ScratchRequests& backward : std::views::reverse(backwards_)) {
      for_layers.push_back(backward.for_layer);
      std::ranges::reverse_copy(backward.for_kernels, std::back_inserter(for_kernels));
    }
    return footprint_.grown(for_layers) + footprint_.grown(for_kernels) + footprint_.library();
  }

  const Description& model_;
  MicroBatchSize size_;
  const Footprint& footprint_;
  bool keeps_copies_;
  std::vector<LayerBytes> layers_;
  std::vector<ScratchRequests> forwards_;
  std::vector<ScratchRequests> backwards_;
};

}  // namespace

Status MicroBatchSize::check() const {
  constexpr std::int64_t most_tokens = std::numeric_limits<std::int32_t>::max();
  if (samples < 1 || length < 1 || samples > most_tokens / length) {
    return fail(Code::argument, "{} rows of {} positions are not between 1 and {} tokens", samples,
                length, most_tokens);
  }
  return {};
}

std::vector<LayerBytes> count_layer_bytes(const Description& model, MicroBatchSize size,
                                          const Footprint& footprint, bool keeps_copies) {
  return ByteCounter(model, size, footprint, keeps_copies).count();
}

}  // namespace headrace::models
