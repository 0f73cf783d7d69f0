// A language model's logits are far larger than its other activations, and in a conversation most
// of them have no label. So the last layer runs on the labelled tokens alone, a block at a time,
// and in training takes each block through its forward and its backward before the next.
#pragma once

#include "models/graph/layer.hpp"

namespace headrace::models {

// The tokens whose targets are not ignored, in ascending order.
struct LabelledTokens {
  Indices places;
  std::int64_t count = 0;
};

// For a layer that has_blocked_loss().
class BlockedLoss {
 public:
  // The most tokens in a block, for a layer that predicts so many classes.
  static std::int64_t usual_block(std::int64_t classes, const Geometry& geometry);

  BlockedLoss(Layer& layer, Backend& backend, std::int64_t block_tokens)
      : layer_(layer), backend_(backend), block_tokens_(block_tokens) {}

  // Gives the total as Layer::loss does, or null if no token is labelled. With `gradients`, it is
  // also the backward. It uses the caller's scratch memory.
  Result<const LossSum*> compute(const Pass& pass, const Rows& input, LabelledTokens labelled,
                                 const Layer::Gradients* gradients);

 private:
  Result<const LossSum*> compute_block(const Pass& block, const Rows& input, bool continues,
                                       const Layer::Gradients* gradients);

  Layer& layer_;
  Backend& backend_;
  std::int64_t block_tokens_;
};

}  // namespace headrace::models
