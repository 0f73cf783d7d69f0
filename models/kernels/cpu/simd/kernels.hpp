// The CPU kernels' vectorized loops, compiled once for each instruction set. Each runs on the
// calling thread, and gives a value the same bits wherever it lies in memory.
#pragma once

#include <cstdint>
#include <span>

#include "models/kernels/cpu/matrix.hpp"
#include "models/kernels/cpu/prefetcher.hpp"
#include "models/kernels/quantized.hpp"

namespace headrace::models {

// product = left * right + addend. The right factor is read again for every few rows, so it should
// fit the second-level cache.
struct BlockProduct {
  Factor left;
  ConstMatrix right;
  Matrix product;
  ConstMatrix addend;  // It may have no data, or be the product itself.
};

// Products with factors in bf16 and sums in f32. Their instructions take two terms at once, so a
// factor is first rounded into a matrix of pairs: each holds two bf16 in the place of one float.
struct PairKernels {
  // These pair neighbouring columns, or rows. An odd last one is paired with zeros.
  void (*pair_columns)(ConstMatrix from, Matrix to);
  void (*pair_narrow_columns)(NarrowMatrix from, Matrix to);
  void (*pair_rows)(ConstMatrix from, Matrix to);
  void (*pair_narrow_rows)(NarrowMatrix from, Matrix to);

  // The left factor has paired columns and is not transposed, and the right one has paired rows.
  void (*multiply_block)(const BlockProduct& block, Prefetcher& upcoming);
};

// A layer norm over some rows. `moments` has each row's mean and inverse standard deviation.
struct NormRows {
  ConstMatrix input;
  Matrix moments;
};

// The same for an RMS norm, on one group's columns.
struct RmsRows {
  ConstMatrix input;
  Matrix scales;  // One column.
};

// One attention head on one sequence. Each matrix has a row for each position.
struct AttentionHead {
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix values;
  Matrix log_sums;  // One column, which the forward writes: each softmax's log denominator.
  std::int64_t window = 0;
  float scale = 1;
  float dropout = 0;
  std::uint64_t random_key = 0;
  float* scratch = nullptr;  // Room for `attention_scratch` floats, aligned to a cache line.
  std::span<const Region> upcoming;  // What the next head will touch, to fetch meanwhile.
};

// Any may have no data.
struct AttentionGradients {
  Matrix queries;
  Matrix keys;
  Matrix values;
};

struct SimdKernels {
  const char* instructions;
  const PairKernels* pairs;  // Null unless this is AVX-512. The CPU may still lack its BF16.

  void (*copy)(ConstMatrix from, Matrix to);
  void (*transpose)(ConstMatrix from, Matrix to);
  void (*widen)(NarrowMatrix from, Matrix to);
  void (*widen_transposed)(NarrowMatrix from, Matrix to);
  void (*widen_half)(HalfMatrix from, Matrix to);
  void (*widen_half_transposed)(HalfMatrix from, Matrix to);
  void (*expand)(const QuantizedRows& from, Matrix to);
  void (*expand_transposed)(const QuantizedRows& from, Matrix to);
  void (*scale)(float factor, Matrix values);
  void (*add)(ConstMatrix from, Matrix to);
  void (*multiply)(ConstMatrix factors, Matrix values);
  void (*add_column_sums)(ConstMatrix values, float* sums);

  void (*multiply_block)(const BlockProduct& block, Prefetcher& upcoming);

  // product = left * transpose(right), reading `right` once. For a `left` of a few rows.
  void (*dot_products)(ConstMatrix left, ConstMatrix right, Matrix product);
  void (*narrow_dot_products)(ConstMatrix left, NarrowMatrix right, Matrix product);

  void (*swiglu)(ConstMatrix gate, ConstMatrix up, Matrix output);

  // Each gradient may take its input's place, or have no data.
  void (*swiglu_gradient)(ConstMatrix gate, ConstMatrix up, ConstMatrix output_gradient,
                          Matrix gate_gradient, Matrix up_gradient);

  // One token's heads. `turns` has the cosines of a head's pairs, and then their sines, which are
  // multiplied by `direction`.
  void (*rotate)(std::span<const float> input, std::span<const float> turns, float direction,
                 float* output);

  // In place. Also writes the derivative, unless `slopes` has no data.
  void (*gelu)(Matrix values, Matrix slopes);

  // In place. What becomes of a value depends only on `key` and its index, counted from `first`.
  void (*dropout)(std::span<float> values, std::int64_t first, std::uint64_t key,
                  float probability);

  void (*norm_forward)(const NormRows& rows, const float* weight, const float* bias, float epsilon,
                       Matrix output);
  void (*norm_input_gradient)(const NormRows& rows, const float* weight,
                              ConstMatrix output_gradient, Matrix input_gradient);
  void (*norm_add_weight_gradient)(const NormRows& rows, ConstMatrix output_gradient, float* sums);

  void (*rms_forward)(const RmsRows& rows, const float* weight, float epsilon, Matrix output);
  void (*rms_input_gradient)(const RmsRows& rows, const float* weight, ConstMatrix output_gradient,
                             Matrix input_gradient);
  void (*rms_add_weight_gradient)(const RmsRows& rows, ConstMatrix output_gradient, float* sums);

  float (*log_sum_exp)(std::span<const float> logits);

  // Turns logits into `factor` times their softmax, given their log_sum_exp.
  void (*scaled_softmax)(std::span<float> logits, float log_sum, float factor);

  float (*squared_distance)(std::span<const float> values, const float* targets);

  // Turns each value into `factor` times its excess over its target.
  void (*scaled_difference)(std::span<float> values, const float* targets, float factor);

  std::int64_t (*attention_scratch)(std::int64_t length, std::int64_t head_width);
  void (*attention_forward)(const AttentionHead& head, Matrix output);

  // The gradients may take the places of the head's own queries, keys and values.
  void (*attention_backward)(const AttentionHead& head, ConstMatrix output_gradient,
                             const AttentionGradients& gradients);

  // One query against all of the keys. It needs a float of scratch for each key.
  void (*attend_once)(const AttentionHead& head, Matrix output);
};

// The kernels for the best instruction set that this CPU has.
[[nodiscard]] const SimdKernels& best_kernels();

}  // namespace headrace::models
