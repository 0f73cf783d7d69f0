#include "models/kernels/cuda/blocked_attention.hpp"

#include <algorithm>

namespace headrace::models::gpu {
namespace {

// Smaller blocks would skip more scores, but take more launches and more passes over the keys' and
// values' gradients.
constexpr std::int64_t block_queries = 256;

// The sizes of one pass's matrices.
class Sizes {
 public:
  explicit Sizes(const Heads& all) : heads(all), batch(all.samples * all.count) {}

  // These two have no memory yet.
  [[nodiscard]] Rows by_head(std::int64_t parts, DType dtype) const {
    return Rows::dense(nullptr, parts * batch * heads.padded_length(),
                       round_up(heads.width, tensor_core_columns), dtype);
  }
  [[nodiscard]] Rows largest_block(DType dtype) const {
    return Rows::dense(nullptr, batch * std::min(block_queries, heads.padded_length()),
                       heads.padded_length(), dtype);
  }

  Heads heads;
  std::int64_t batch;
};

// One block of queries, and the views of the batch's matrices that concern it.
struct Block {
  const Sizes& sizes;
  std::int64_t end = sizes.heads.padded_length();
  std::int64_t first = (end - 1) / block_queries * block_queries;

  // Blocks go from the last, which sees every key, to the first.
  void step_back() {
    end = first;
    first -= block_queries;
  }

  [[nodiscard]] Factor seen(const Rows& by_head, Part part) const {
    const std::int64_t length = sizes.heads.padded_length();
    const std::int64_t start = static_cast<std::int64_t>(part) * sizes.batch * length;
    return {by_head.some_rows(start, end), false, length * by_head.stride};
  }
  [[nodiscard]] Factor own(const Rows& by_head) const {
    return seen(by_head, Part::queries).some_rows(first, end - first);
  }

  // Query by key in `room`: all heads' together, and as a batch.
  [[nodiscard]] Rows all_pairs(const Rows& room) const {
    return Rows::dense(room.data, sizes.batch * (end - first), end, room.dtype);
  }
  [[nodiscard]] Factor pairs(const Rows& room) const {
    return {all_pairs(room).some_rows(0, end - first), false, (end - first) * end};
  }
};

Status multiply(Workspace& workspace, const Block& block, const Factor& left, const Factor& right,
                const Factor& result, Into into = Into::overwrite) {
  return workspace.multiply({left, right, result, into, block.sizes.batch});
}

// Computes a block's scores, and describes the softmax over them.
Result<SoftmaxJob> score(Workspace& workspace, const AttentionJob& job, const Block& block,
                         const Rows& inputs, const Rows& scores, const Rows& weights) {
  TRY(multiply(workspace, block, block.own(inputs), block.seen(inputs, Part::keys).transposed(),
               block.pairs(scores)));
  return SoftmaxJob{job, block.first, block.end - block.first, block.all_pairs(scores),
                    block.all_pairs(weights)};
}

}  // namespace

Status attend_in_blocks(Workspace& workspace, const AttentionJob& job, const Rows& output) {
  const Sizes sizes(job.heads);
  Rows inputs = sizes.by_head(part_count, workspace.dtype());
  Rows mixed = sizes.by_head(1, workspace.dtype());
  Rows scores = sizes.largest_block(DType::f32);
  Rows weights = sizes.largest_block(workspace.dtype());
  TRY(workspace.for_kernel({&inputs, &mixed, &scores, &weights}));

  TRY(launched(split_heads(job.heads, job.input, inputs, workspace.stream())));
  for (Block block{sizes}; block.end > 0; block.step_back()) {
    const SoftmaxJob softmax = TRY(score(workspace, job, block, inputs, scores, weights));
    TRY(launched(softmax_forward(softmax, workspace.stream())));
    TRY(multiply(workspace, block, block.pairs(weights), block.seen(inputs, Part::values),
                 block.own(mixed)));
  }
  return launched(join_heads(job.heads, mixed, output, workspace.stream()));
}

Status attend_backward_in_blocks(Workspace& workspace, const AttentionJob& job,
                                 const Rows& output_gradient, const Rows& input_gradient) {
  const Sizes sizes(job.heads);
  Rows inputs = sizes.by_head(part_count, workspace.dtype());
  Rows incoming = sizes.by_head(1, workspace.dtype());
  Rows outgoing = sizes.by_head(part_count, DType::f32);  // It is summed over the blocks.
  Rows scores = sizes.largest_block(DType::f32);
  Rows weights = sizes.largest_block(workspace.dtype());
  Rows weight_gradient = scores;
  Rows score_gradient = weights;
  TRY(workspace.for_kernel(
      {&inputs, &incoming, &outgoing, &scores, &weights, &weight_gradient, &score_gradient}));

  TRY(launched(split_heads(job.heads, job.input, inputs, workspace.stream())));
  TRY(launched(split_heads(job.heads, output_gradient, incoming, workspace.stream())));
  for (Block block{sizes}; block.end > 0; block.step_back()) {
    const SoftmaxJob softmax = TRY(score(workspace, job, block, inputs, scores, weights));
    TRY(multiply(workspace, block, block.own(incoming),
                 block.seen(inputs, Part::values).transposed(), block.pairs(weight_gradient)));
    TRY(launched(softmax_backward(softmax, block.all_pairs(weight_gradient),
                                  block.all_pairs(score_gradient), workspace.stream())));
    const Into into = block.end == job.heads.padded_length() ? Into::overwrite : Into::add;
    TRY(multiply(workspace, block, block.pairs(weights).transposed(), block.own(incoming),
                 block.seen(outgoing, Part::values), into));
    TRY(multiply(workspace, block, block.pairs(score_gradient).transposed(), block.own(inputs),
                 block.seen(outgoing, Part::keys), into));
    TRY(multiply(workspace, block, block.pairs(score_gradient), block.seen(inputs, Part::keys),
                 block.own(outgoing)));
  }
  return launched(join_heads(job.heads, outgoing, input_gradient, workspace.stream()));
}

}  // namespace headrace::models::gpu
