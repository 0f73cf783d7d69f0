// The kernels that the graph's operations are made of. Each is pure virtual, so a device that lacks
// one does not compile.
#pragma once

#include <cstdint>
#include <span>

#include "models/kernels/pass.hpp"

namespace headrace::models {

// What is done to a kernel's result before anything else reads it. A device fuses it with the
// kernel as it can.
struct Epilogue {
  std::span<const Pointwise> pointwise;
  Rows addend;  // Added last, if it has data. It is never the result itself.
};

// Where a kernel writes.
struct Output {
  Rows rows;
  Epilogue epilogue;
};

// A parameter as the right factor of a product. Its id lets a device keep a copy through a run, in
// the layout or dtype that it multiplies fastest.
struct Weight {
  ParameterId id = 0;
  Rows stored;
  bool is_transposed = false;

  [[nodiscard]] Weight transposed() const { return {id, stored, !is_transposed}; }
};

struct NormArguments {
  Rows input;
  Rows moments;  // Each row's mean and inverse standard deviation, which the forward writes.
  Rows weight;   // One row.
};

struct AttentionArguments {
  Rows input;     // Queries, keys and values, side by side.
  Rows log_sums;  // Token by head: each softmax's log denominator, which the forward writes.
  std::int64_t heads = 0;
  float scale = 1;
  float dropout = 0;
  std::uint64_t salt = 0;  // As a Pointwise's.
};

enum class Loss : std::uint8_t { cross_entropy, mean_squared_error };

struct LossArguments {
  Loss loss = Loss::cross_entropy;
  Rows predictions;
  Rows saved;  // One column, which the forward writes.
};

// Activations have a row for each token. What a kernel saves, and the sums that it adds to, are
// f32. A weight may have any dtype: a device that cannot read it gives an error.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual Status copy(const Pass& pass, const Rows& input, const Output& output) = 0;
  virtual Status add_column_sums(const Pass& pass, const Rows& values, const Rows& sums) = 0;

  // Takes the table's row for each of the pass's token ids, and adds to those rows' gradients.
  virtual Status gather(const Pass& pass, const Rows& table, const Output& output) = 0;
  virtual Status scatter_add(const Pass& pass, const Rows& values, ParameterId table) = 0;

  // `table` and `sums` have a row for each position.
  virtual Status add_to_samples(const Pass& pass, const Rows& input, const Rows& table,
                                const Output& output) = 0;
  virtual Status add_sample_sums(const Pass& pass, const Rows& values, const Rows& sums) = 0;

  // output = input * weight + bias, where the bias may have no data.
  virtual Status matmul(const Pass& pass, const Rows& input, const Weight& weight, const Rows& bias,
                        const Output& output) = 0;
  // sums += transpose(left) * right.
  virtual Status add_outer_products(const Pass& pass, const Rows& left, const Rows& right,
                                    const Rows& sums) = 0;

  virtual Status layer_norm(const Pass& pass, const NormArguments& norm, const Rows& bias,
                            float epsilon, const Output& output) = 0;
  virtual Status layer_norm_input_gradient(const Pass& pass, const NormArguments& norm,
                                           const Rows& output_gradient, const Output& output) = 0;
  virtual Status add_layer_norm_weight_gradient(const Pass& pass, const NormArguments& norm,
                                                const Rows& output_gradient, const Rows& sums) = 0;

  // It is causal. The gradient may take the input's place, and `result`, the forward's, may have
  // no data.
  virtual Status attention(const Pass& pass, const AttentionArguments& attention,
                           const Output& output) = 0;
  virtual Status attention_gradient(const Pass& pass, const AttentionArguments& attention,
                                    const Rows& result, const Rows& output_gradient,
                                    const Output& output) = 0;

  // The total is in the device's memory, and lasts until the next kernel.
  virtual Result<const LossSum*> loss(const Pass& pass, const LossArguments& loss) = 0;
  // Turns the predictions into `factor` times their gradient, in place: a language model's logits
  // are its largest tensor, and are never held twice.
  virtual Status loss_gradient(const Pass& pass, const LossArguments& loss, float factor,
                               const Epilogue& epilogue) = 0;
};

}  // namespace headrace::models
