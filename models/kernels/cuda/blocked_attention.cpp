#include "models/kernels/cuda/blocked_attention.hpp"

#include <algorithm>
#include <array>

namespace headrace::models::gpu {
namespace {

// The sizes of one pass's matrices.
class Sizes {
 public:
  explicit Sizes(const AttentionJob& job)
      : heads(job.heads),
        batch(heads.sequences * heads.count),
        look_back(round_up(job.window - 1, tensor_core_columns)) {}

  // These have no memory yet.
  [[nodiscard]] Rows by_head(DType dtype) const {
    return Rows::dense(nullptr, batch * heads.padded_length(),
                       round_up(heads.width, tensor_core_columns), dtype);
  }
  [[nodiscard]] Parts parts(DType dtype) const {
    return {by_head(dtype), by_head(dtype), by_head(dtype)};
  }
  [[nodiscard]] Rows largest_block(DType dtype) const {
    return Rows::dense(nullptr, batch * std::min(block_queries, heads.padded_length()),
                       std::min(look_back + block_queries, heads.padded_length()), dtype);
  }

  Heads heads;
  std::int64_t batch;
  std::int64_t look_back;  // The keys before a block's first query that it meets.
};

// One block of queries, and the views of the batch's matrices that concern it.
struct Block {
  const Sizes& sizes;
  std::int64_t first = 0;

  [[nodiscard]] bool exists() const { return first < sizes.heads.length; }
  void advance() { first += block_queries; }

  [[nodiscard]] std::int64_t end() const {
    return std::min(first + block_queries, sizes.heads.padded_length());
  }
  [[nodiscard]] std::int64_t first_key() const { return first - std::min(first, sizes.look_back); }
  [[nodiscard]] std::int64_t queries() const { return end() - first; }
  [[nodiscard]] std::int64_t keys() const { return end() - first_key(); }

  [[nodiscard]] Factor seen(const Rows& by_head) const {
    return {by_head.some_rows(first_key(), keys()), false,
            sizes.heads.padded_length() * by_head.stride};
  }
  [[nodiscard]] Factor own(const Rows& by_head) const {
    return seen(by_head).some_rows(first - first_key(), queries());
  }

  // Query by key in `room`: all heads' together, and as a batch.
  [[nodiscard]] Rows all_pairs(const Rows& room) const {
    return Rows::dense(room.data, sizes.batch * queries(), keys(), room.dtype);
  }
  [[nodiscard]] Factor pairs(const Rows& room) const {
    return {all_pairs(room).some_rows(0, queries()), false, queries() * keys()};
  }
};

Status multiply(Workspace& workspace, const Block& block, const Factor& left, const Factor& right,
                const Factor& result, Into into = Into::overwrite) {
  return workspace.multiply({left, right, result, into, block.sizes.batch});
}

// Computes a block's scores, and describes the softmax over them.
Result<SoftmaxJob> score(Workspace& workspace, const AttentionJob& job, const Block& block,
                         const Parts& inputs, const Rows& scores, const Rows& weights) {
  TRY(multiply(workspace, block, block.own(inputs.queries), block.seen(inputs.keys).transposed(),
               block.pairs(scores)));
  return SoftmaxJob{job,
                    block.first,
                    block.queries(),
                    block.first_key(),
                    block.all_pairs(scores),
                    block.all_pairs(weights)};
}

constexpr std::array each_part{&Parts::queries, &Parts::keys, &Parts::values};

Status split_inputs(Workspace& workspace, const AttentionJob& job, const Parts& by_head) {
  for (const auto part : each_part) {
    TRY(launched(split_heads(job.heads, job.inputs.*part, by_head.*part, workspace.stream())));
  }
  return {};
}

}  // namespace

Status attend_in_blocks(Workspace& workspace, const AttentionJob& job, const Rows& output) {
  const Sizes sizes(job);
  Parts inputs = sizes.parts(workspace.dtype());
  Rows mixed = sizes.by_head(workspace.dtype());
  Rows scores = sizes.largest_block(DType::f32);
  Rows weights = sizes.largest_block(workspace.dtype());
  TRY(workspace.for_kernel(
      {&inputs.queries, &inputs.keys, &inputs.values, &mixed, &scores, &weights}));

  TRY(split_inputs(workspace, job, inputs));
  for (Block block{sizes}; block.exists(); block.advance()) {
    const SoftmaxJob softmax = TRY(score(workspace, job, block, inputs, scores, weights));
    TRY(launched(softmax_forward(softmax, workspace.stream())));
    TRY(multiply(workspace, block, block.pairs(weights), block.seen(inputs.values),
                 block.own(mixed)));
  }
  return launched(join_heads(job.heads, mixed, output, workspace.stream()));
}

Status attend_backward_in_blocks(Workspace& workspace, const AttentionJob& job,
                                 const Rows& output_gradient, const Parts& gradients) {
  const Sizes sizes(job);
  Parts inputs = sizes.parts(workspace.dtype());
  Rows incoming = sizes.by_head(workspace.dtype());
  Parts outgoing = sizes.parts(DType::f32);  // It is summed over the blocks.
  Rows scores = sizes.largest_block(DType::f32);
  Rows weights = sizes.largest_block(workspace.dtype());
  Rows weight_gradient = scores;
  Rows score_gradient = weights;
  TRY(workspace.for_kernel({&inputs.queries, &inputs.keys, &inputs.values, &incoming,
                            &outgoing.queries, &outgoing.keys, &outgoing.values, &scores, &weights,
                            &weight_gradient, &score_gradient}));

  TRY(split_inputs(workspace, job, inputs));
  TRY(launched(split_heads(job.heads, output_gradient, incoming, workspace.stream())));
  TRY(workspace.clear(outgoing.keys));
  TRY(workspace.clear(outgoing.values));
  for (Block block{sizes}; block.exists(); block.advance()) {
    const SoftmaxJob softmax = TRY(score(workspace, job, block, inputs, scores, weights));
    TRY(multiply(workspace, block, block.own(incoming), block.seen(inputs.values).transposed(),
                 block.pairs(weight_gradient)));
    TRY(launched(softmax_backward(softmax, block.all_pairs(weight_gradient),
                                  block.all_pairs(score_gradient), workspace.stream())));
    TRY(multiply(workspace, block, block.pairs(weights).transposed(), block.own(incoming),
                 block.seen(outgoing.values), Into::add));
    TRY(multiply(workspace, block, block.pairs(score_gradient).transposed(),
                 block.own(inputs.queries), block.seen(outgoing.keys), Into::add));
    TRY(multiply(workspace, block, block.pairs(score_gradient), block.seen(inputs.keys),
                 block.own(outgoing.queries)));
  }
  for (const auto part : each_part) {
    if ((gradients.*part).data != nullptr) {
      TRY(launched(join_heads(job.heads, outgoing.*part, gradients.*part, workspace.stream())));
    }
  }
  return {};
}

}  // namespace headrace::models::gpu
