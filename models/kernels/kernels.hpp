// The kernels that the graph's operations are made of. Each is pure virtual, so a device that lacks
// one does not compile.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "models/kernels/pass.hpp"
#include "models/kernels/quantized.hpp"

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
  std::optional<QuantizedRows> quantized;  // In place of `stored`.

  [[nodiscard]] Weight transposed() const { return {id, stored, !is_transposed, quantized}; }
};

struct NormArguments {
  Rows input;
  Rows moments;  // Each row's mean and inverse standard deviation, which the forward writes.
  Rows weight;   // One row.
};

// A row of the input is one or more groups as wide as the weight, each normalized by itself.
struct RmsNormArguments {
  Rows input;
  Rows scales;  // Token by group: the inverse root mean square, which the forward writes.
  Rows weight;  // One row.
};

// Turns the pair of columns i and i + frequencies.size() of every head by an angle: the token's
// position times frequency i, a product that is rounded to f32.
struct RotaryArguments {
  std::span<const float> frequencies;  // In the host's memory.
  float scale = 1;                     // Multiplies the result.
  bool is_inverse = false;             // Turns the other way.
};
constexpr std::size_t most_rotary_frequencies = 256;

struct AttentionParts {
  Rows queries;
  Rows keys;  // These two may have fewer heads, each of which serves a run of the queries' heads.
  Rows values;
};

struct AttentionArguments : AttentionParts {
  Rows log_sums;  // Token by head: each softmax's log denominator, which the forward writes.
  std::int64_t heads = 0;   // Of the queries.
  std::int64_t window = 0;  // A query sees this many keys, up to its own. 0 means all.
  float scale = 1;
  float dropout = 0;
  std::uint64_t salt = 0;  // As a Pointwise's.
};

enum class Loss : std::uint8_t { cross_entropy, mean_squared_error };

struct LossArguments {
  Loss loss = Loss::cross_entropy;
  Rows predictions;
  Rows saved;              // One column, which the forward writes.
  bool continues = false;  // Whether to add to the total of the call before.
};

// Activations have a row for each token. What a kernel saves, and the sums that it adds to, are
// f32. The weight of matmul and the table of gather may be bf16 or f16 on any device, and that
// weight may be quantized. A device keeps no other copy of such a one.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // The output may be the input.
  virtual Status copy(const Pass& pass, const Rows& input, const Output& output) = 0;
  virtual Status add_column_sums(const Pass& pass, const Rows& values, const Rows& sums) = 0;

  // Take the table's row for each of the pass's token ids, and add to those rows' gradients, but
  // for the row `padding`.
  virtual Status gather(const Pass& pass, const Rows& table, const Output& output) = 0;
  virtual Status scatter_add(const Pass& pass, const Rows& values, ParameterId table,
                             std::optional<std::int64_t> padding) = 0;

  // Puts each row of `values` in the row of `target` that its token id names. No two name one.
  virtual Status scatter(const Pass& pass, const Rows& values, const Rows& target) = 0;
  virtual Status clear(const Rows& rows) = 0;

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

  virtual Status rms_norm(const Pass& pass, const RmsNormArguments& norm, float epsilon,
                          const Output& output) = 0;
  virtual Status rms_norm_input_gradient(const Pass& pass, const RmsNormArguments& norm,
                                         const Rows& output_gradient, const Output& output) = 0;
  virtual Status add_rms_norm_weight_gradient(const Pass& pass, const RmsNormArguments& norm,
                                              const Rows& output_gradient, const Rows& sums) = 0;

  virtual Status rotate(const Pass& pass, const Rows& input, const RotaryArguments& rotary,
                        const Output& output) = 0;

  // output = silu(gate) * up. Each gradient may take its input's place, or have no data.
  virtual Status swiglu(const Pass& pass, const Rows& gate, const Rows& up,
                        const Output& output) = 0;
  virtual Status swiglu_gradient(const Pass& pass, const Rows& gate, const Rows& up,
                                 const Rows& output_gradient, const Rows& gate_gradient,
                                 const Rows& up_gradient) = 0;

  // It is causal, and stays within each sample. Each of the gradients may take its input's place,
  // or have no data, as may `result`, the forward's.
  virtual Status attention(const Pass& pass, const AttentionArguments& attention,
                           const Output& output) = 0;
  virtual Status attention_gradient(const Pass& pass, const AttentionArguments& attention,
                                    const Rows& result, const Rows& output_gradient,
                                    const AttentionParts& gradients) = 0;

  // One token's queries attend to all of the keys, however many. No dropout, window or log_sums.
  virtual Status attend_to_cache(const Pass& pass, const AttentionArguments& attention,
                                 const Output& output) = 0;

  // The total is in the device's memory, and lasts until the next call of this kernel.
  virtual Result<const LossSum*> loss(const Pass& pass, const LossArguments& loss) = 0;
  // Turns the predictions into `factor` times their gradient, in place: a language model's logits
  // are its largest tensor, and are never held twice.
  virtual Status loss_gradient(const Pass& pass, const LossArguments& loss, float factor,
                               const Epilogue& epilogue) = 0;

  // Applies the epilogue to rows that a kernel without one has written, if it has written them.
  Status finish(const Pass& pass, const Output& output) {
    const auto& [pointwise, addend] = output.epilogue;
    const bool has_work =
        output.rows.data != nullptr && (!pointwise.empty() || addend.data != nullptr);
    return has_work ? copy(pass, output.rows, output) : Status();
  }
};

}  // namespace headrace::models
