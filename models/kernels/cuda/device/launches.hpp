// All that the layers compute on a GPU but matrix products. Each function only queues its kernels.
//
// Any matrix may be f32 or bf16, with any stride; the arithmetic is fp32. A sum's order depends
// only on the sizes, so every run gives the same bits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "models/kernels/rows.hpp"

namespace headrace::models::gpu {

// Keys travel as a kernel's argument, which needs no pinned memory and no wait.
struct KeyBatch {
  static constexpr int capacity = 256;

  std::uint64_t keys[capacity];
  int count;
};
cudaError_t store_keys(const KeyBatch& batch, std::uint64_t* destination, cudaStream_t stream);

// result = fused(source + table) + addend, where all but the source and result are optional.
struct PointwiseJob {
  static constexpr int most_fused = 2;

  Rows source;
  Rows result;          // It may be the source, or a fused operation's slopes.
  Indices source_rows;  // Which to read for each of the result's. One out of range reads as zeros.
  Rows table;           // Its rows repeat.
  Rows addend;
  Pointwise fused[most_fused] = {Pointwise(), Pointwise()};
  int fused_count = 0;
  const std::uint64_t* keys = nullptr;  // For dropout: one for each `length` rows.
  std::int64_t length = 1;
};
cudaError_t pointwise(const PointwiseJob& job, cudaStream_t stream);

// Row g of the result sums the values' rows g * group_step + i * row_step, for i below `count`.
struct SumJob {
  Rows values;
  Rows result;
  std::int64_t group_step = 0;
  std::int64_t row_step = 1;
  std::int64_t count = 0;  // Rows beyond the values' last are left out.
  bool adds_to_result = false;

  // If they have data, each value is first multiplied by a layer norm's normalized input.
  Rows norm_input;
  Rows moments;
};
cudaError_t sum_rows(const SumJob& job, cudaStream_t stream);

// The count that keeps a block of sum_rows busy, and leaves many blocks.
std::int64_t rows_to_sum_at_once(std::int64_t columns);

struct NormJob {
  Rows input;
  Rows moments;  // Each row's mean and inverse standard deviation, which the forward writes.
  Rows weight;   // One row.
};
cudaError_t norm_forward(const NormJob& job, const Rows& bias, float epsilon, const Rows& output,
                         cudaStream_t stream);

// Also adds `addend`, if it has data.
cudaError_t norm_backward(const NormJob& job, const Rows& output_gradient, const Rows& addend,
                          const Rows& input_gradient, cudaStream_t stream);

// Cross-entropy if there are classes, and otherwise squared error.
struct LossJob {
  Rows predictions;
  Rows log_sums;
  Indices classes;  // One out of range is ignored.
  Rows values;
};
cudaError_t loss_of_rows(const LossJob& job, LossSum* losses, cudaStream_t stream);
// Leaves the total of the rows' losses in the first.
cudaError_t total_loss(LossSum* losses, std::int64_t count, cudaStream_t stream);
cudaError_t loss_gradient(const LossJob& job, float factor, cudaStream_t stream);

struct Heads {
  std::int64_t samples = 0;
  std::int64_t length = 0;
  std::int64_t count = 0;  // In each sample.
  std::int64_t width = 0;  // Of each.

  [[nodiscard]] constexpr std::int64_t padded_length() const { return (length + 7) / 8 * 8; }
};

enum class Part : std::uint8_t { queries, keys, values };
constexpr std::int64_t part_count = 3;

struct AttentionJob {
  Heads heads;
  Rows input;     // The parts side by side.
  Rows log_sums;  // Token by head. The forward writes them.
  float scale = 1;
  Pointwise dropout;
  const std::uint64_t* keys = nullptr;  // One a sample, or null for no dropout.
};

// ---- Fused attention. Its matrices are bf16, and each head's rows are whole, aligned packs. ----

constexpr std::int64_t widest_fused_head = 64;
constexpr std::int64_t longest_fused_sample = std::int64_t{1} << 21;

cudaError_t attend(const AttentionJob& job, const Rows& output, cudaStream_t stream);

struct alignas(16) QueryFacts {
  float log2_sum;
  float mean_gradient;  // Of its weights.
  std::uint64_t random_key;
};

struct AttentionGradients {
  Rows output;
  Rows of_output;
  Rows of_input;  // It may be the input.

  // What the backward's first kernel leaves for its second.
  Rows spare_queries;
  QueryFacts* facts = nullptr;  // One for each head of each token.
};
cudaError_t attend_backward(const AttentionJob& job, const AttentionGradients& gradients,
                            cudaStream_t stream);

// ---- Attention by cuBLAS ----

// It multiplies matrices that lie head by head, as [part, sample, head, position, column].
// Positions and columns are padded with zeros.
cudaError_t split_heads(const Heads& heads, const Rows& by_token, const Rows& by_head,
                        cudaStream_t stream);
cudaError_t join_heads(const Heads& heads, const Rows& by_head, const Rows& by_token,
                       cudaStream_t stream);

// A block of queries of every head, against the keys up to the block's end.
struct SoftmaxJob : AttentionJob {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  Rows scores;   // [sample, head, query] by key, not yet scaled or masked.
  Rows weights;  // Of the same shape. Both directions write them, with dropout applied.
};
cudaError_t softmax_forward(const SoftmaxJob& job, cudaStream_t stream);
cudaError_t softmax_backward(const SoftmaxJob& job, const Rows& weight_gradient,
                             const Rows& score_gradient, cudaStream_t stream);

}  // namespace headrace::models::gpu
