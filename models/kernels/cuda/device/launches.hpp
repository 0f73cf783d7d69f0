// All that the layers compute on a GPU but matrix products. Each function only queues its kernels.
//
// Any matrix may be f32 or bf16, with any stride; the arithmetic is fp32. A sum's order depends
// only on the sizes, so every run gives the same bits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "models/kernels/cuda/device/samples.hpp"
#include "models/kernels/quantized.hpp"
#include "models/kernels/rows.hpp"

namespace headrace::models::gpu {

// Keys travel as a kernel's argument, which needs no pinned memory and no wait.
struct KeyBatch {
  static constexpr int capacity = 256;

  std::uint64_t keys[capacity];
  int count;
};
cudaError_t store_keys(const KeyBatch& batch, std::uint64_t* destination, cudaStream_t stream);

// result = fused(source + table) + addend, where all but the result are optional.
struct PointwiseJob {
  static constexpr int most_fused = 2;

  Rows source;          // It alone may be f16.
  Rows result;          // It may be the source, or a fused operation's slopes.
  Indices source_rows;  // Which to read for each of the result's. One out of range reads as zeros.
  Rows table;           // One row, or one for each position.
  Rows addend;
  Pointwise fused[most_fused] = {Pointwise(), Pointwise()};
  int fused_count = 0;
  const std::uint64_t* random_keys = nullptr;  // For dropout: one a sample.
  Samples samples;
};
cudaError_t pointwise(const PointwiseJob& job, cudaStream_t stream);

cudaError_t expand(const QuantizedRows& from, const Rows& to, cudaStream_t stream);

// A place out of range is left out.
cudaError_t scatter(const Rows& values, const Indices& places, const Rows& target,
                    cudaStream_t stream);
cudaError_t clear_rows_with_id(const Rows& rows, const Indices& ids, std::int64_t id,
                               cudaStream_t stream);

struct Gated {
  Rows gate;
  Rows up;
};
cudaError_t swiglu(const Gated& inputs, const Rows& output, cudaStream_t stream);
// Each gradient may take its input's place, or have no data.
cudaError_t swiglu_gradient(const Gated& inputs, const Rows& output_gradient,
                            const Gated& gradients, cudaStream_t stream);

// The frequencies too travel as an argument.
struct RotaryJob {
  static constexpr int most_pairs = 256;

  Rows input;
  Rows output;
  Samples samples;
  std::int64_t first_position = 0;
  std::int64_t pairs = 0;  // In a head.
  float scale = 1;
  float frequencies[most_pairs] = {};

  [[nodiscard]] constexpr std::int64_t heads() const { return input.columns / (2 * pairs); }
};
cudaError_t rotate(const RotaryJob& job, cudaStream_t stream);

// Layer norm, or RMS norm, which is the same with a mean of zero and no bias.
struct NormJob {
  Rows input;
  Rows weight;              // One row.
  Rows means;               // Token by group, like the next. It has no data in RMS norm.
  Rows scales;              // The inverse deviations. The forward writes both.
  std::int64_t groups = 1;  // In a row. Each is as wide as the weight, and normalized by itself.
};
cudaError_t norm_forward(const NormJob& job, const Rows& bias, float epsilon, const Rows& output,
                         cudaStream_t stream);

// Also adds `addend`, if it has data.
cudaError_t norm_backward(const NormJob& job, const Rows& output_gradient, const Rows& addend,
                          const Rows& input_gradient, cudaStream_t stream);

// Row r of the result sums `count` terms: those from r * count on, as far as there are any.
struct SumJob {
  Rows values;  // A term is one of its rows, or one of the norm's groups.
  Rows result;
  std::int64_t count = 0;
  bool adds_to_result = false;

  NormJob norm;     // If it has an input, each value is first multiplied by that, normalized.
  Samples samples;  // If there are any, row r sums position r of each instead.

  [[nodiscard]] constexpr std::int64_t terms() const { return values.rows * norm.groups; }
};
cudaError_t sum_rows(const SumJob& job, cudaStream_t stream);

// The count that keeps a block of sum_rows busy, and leaves many blocks.
std::int64_t rows_to_sum_at_once(std::int64_t columns);

// Cross-entropy if there are classes, and otherwise squared error.
struct LossJob {
  Rows predictions;
  Rows log_sums;
  Indices classes;  // One out of range is ignored.
  Rows values;
  Indices places;  // If it has data: where each row's class is. One out of range is ignored too.
  std::int64_t place_count = 0;
};
cudaError_t loss_of_rows(const LossJob& job, LossSum* losses, cudaStream_t stream);
cudaError_t total_loss(const LossSum* losses, std::int64_t count, LossSum* total,
                       bool adds_to_total, cudaStream_t stream);
cudaError_t loss_gradient(const LossJob& job, float factor, cudaStream_t stream);

// IndexChecks says what these give.
struct LabelCheck {
  Indices classes;
  std::int64_t tokens = 0;
  Indices places;
  std::int64_t count = 0;
};
cudaError_t sample_lengths(const Samples& samples, std::int64_t* lengths, cudaStream_t stream);
cudaError_t misplaced_labels(const LabelCheck& check, std::int64_t* faults, cudaStream_t stream);

// A sequence is one sample, or all of the packed ones, which masks then keep apart. So the host
// needs to know nothing of their offsets.
struct Heads {
  std::int64_t sequences = 0;
  std::int64_t length = 0;
  std::int64_t count = 0;  // Of the queries, in each sequence.
  std::int64_t width = 0;  // Of each.

  [[nodiscard]] constexpr std::int64_t padded_length() const { return (length + 7) / 8 * 8; }

  // How many of them share one head of a matrix that has a row for each token.
  [[nodiscard]] constexpr std::int64_t sharing(const Rows& by_token) const {
    return count * width / by_token.columns;
  }
};

struct Parts {
  Rows queries;
  Rows keys;
  Rows values;
};

struct AttentionJob {
  Heads heads;
  Parts inputs;
  Rows log_sums;  // Token by head. The forward writes them, if they have data.
  Samples samples;
  std::int64_t window = 0;  // The most keys that a query sees: from 1 to the length.
  float scale = 1;
  Pointwise dropout;
  const std::uint64_t* random_keys = nullptr;  // One a sample, or null for no dropout.
};

// ---- Fused attention. Its matrices are bf16, and each head's rows are whole, aligned packs. ----

constexpr std::int64_t widest_fused_head = 128;
constexpr std::int64_t longest_fused_sequence = std::int64_t{1} << 21;

cudaError_t attend(const AttentionJob& job, const Rows& output, cudaStream_t stream);

struct alignas(16) QueryFacts {
  float log2_sum;
  float mean_gradient;  // Of its weights.
  std::uint64_t random_key;
};

struct AttentionGradients {
  Rows output;
  Rows of_output;
  Parts of_inputs;  // Each may take its input's place, or have no data.

  // What the backward's first kernel leaves for its second.
  Rows spare_queries;
  QueryFacts* facts = nullptr;  // One for each head of each token.
};
cudaError_t attend_backward(const AttentionJob& job, const AttentionGradients& gradients,
                            cudaStream_t stream);

// ---- Attention by cuBLAS ----

// It multiplies matrices that lie head by head, as [sequence, head, position, column]. Positions
// and columns are padded with zeros. Splitting repeats a head that is shared, and joining adds
// its shares up.
cudaError_t split_heads(const Heads& heads, const Rows& by_token, const Rows& by_head,
                        cudaStream_t stream);
cudaError_t join_heads(const Heads& heads, const Rows& by_head, const Rows& by_token,
                       cudaStream_t stream);

// A block of queries of every head, against the keys that any of them may see.
struct SoftmaxJob : AttentionJob {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  Rows scores;   // [sequence, head, query] by key, not yet scaled or masked.
  Rows weights;  // Of the same shape. Both directions write them, with dropout applied.
};
cudaError_t softmax_forward(const SoftmaxJob& job, cudaStream_t stream);
cudaError_t softmax_backward(const SoftmaxJob& job, const Rows& weight_gradient,
                             const Rows& score_gradient, cudaStream_t stream);

}  // namespace headrace::models::gpu
