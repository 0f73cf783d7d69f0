#include "models/graph/blocked_loss.hpp"

#include <algorithm>

#include "base/sizes.hpp"

namespace headrace::models {

// Each block reads the whole of the head's weight, which takes enough tokens to repay.
std::int64_t BlockedLoss::usual_block(std::int64_t classes, const Geometry& geometry) {
  constexpr std::int64_t fewest_tokens = 128;
  const std::int64_t most_logits = geometry.is_host() ? 1 << 24 : 1 << 28;
  return std::max(most_logits / classes, fewest_tokens);
}

Result<const LossSum*> BlockedLoss::compute(const Pass& pass, const Rows& input,
                                            LabelledTokens labelled,
                                            const Layer::Gradients* gradients) {
  if (gradients != nullptr && gradients->input.data != nullptr && labelled.count < pass.tokens()) {
    TRY(backend_.kernels().clear(gradients->input));
  }
  const LossSum* total = nullptr;
  const std::int64_t blocks = divide_rounding_up(labelled.count, block_tokens_);
  for (std::int64_t index = 0; index < blocks; ++index) {
    const std::int64_t first = labelled.count * index / blocks;
    const std::int64_t end = labelled.count * (index + 1) / blocks;
    const auto* all = static_cast<const std::byte*>(labelled.places.data);
    const Indices places{all + first * size_of(labelled.places.dtype), labelled.places.dtype};
    const Pass block{.parameters = pass.parameters,
                     .samples = end - first,
                     .length = 1,
                     .keeps_state = gradients != nullptr,
                     .token_ids = places,
                     .target_classes = pass.target_classes,
                     .target_places = places,
                     .target_count = pass.tokens()};
    total = TRY(compute_block(block, input, index > 0, gradients));
  }
  return total;
}

Result<const LossSum*> BlockedLoss::compute_block(const Pass& block, const Rows& input,
                                                  bool continues,
                                                  const Layer::Gradients* gradients) {
  constexpr std::int64_t alignment = 256;
  Kernels& kernels = backend_.kernels();
  const std::int64_t tokens = block.tokens();
  const auto element_bytes = static_cast<std::int64_t>(size_of(input.dtype));
  const std::int64_t input_bytes = round_up(tokens * input.columns * element_bytes, alignment);
  std::byte* memory =
      TRY(backend_.caller_scratch(2 * input_bytes + layer_.stash_size(tokens, false)));
  const Layer::Tensors tensors{.input = Rows::dense(memory, tokens, input.columns, input.dtype),
                               .stash = memory + 2 * input_bytes};

  TRY(kernels.gather(block, input, {tensors.input}));
  TRY(layer_.forward(block, tensors));
  const LossSum* total = TRY(layer_.loss(block, tensors, continues));
  if (gradients == nullptr) {
    return total;
  }
  Layer::Gradients own{.loss_factor = gradients->loss_factor};
  if (gradients->input.data != nullptr) {
    own.input = Rows::dense(memory + input_bytes, tokens, input.columns, input.dtype);
  }
  TRY(layer_.backward(block, tensors, own));
  if (own.input.data != nullptr) {
    TRY(kernels.scatter(block, own.input, gradients->input));
  }
  return total;
}

}  // namespace headrace::models
