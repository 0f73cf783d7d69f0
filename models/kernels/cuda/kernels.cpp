// Each kernel queues a few launches or products. All but matmul read weights where they lie.
#include "models/kernels/cuda/kernels.hpp"

#include <algorithm>

#include "models/kernels/cuda/attention.hpp"

namespace headrace::models::gpu {
namespace {

NormJob norm_job(const NormArguments& norm) {
  return {norm.input, norm.weight, norm.moments.some_columns(0, 1),
          norm.moments.some_columns(1, 1)};
}

NormJob norm_job(const RmsNormArguments& norm) {
  return {.input = norm.input,
          .weight = norm.weight,
          .scales = norm.scales,
          .groups = norm.scales.columns};
}

LossJob loss_job(const Pass& pass, const LossArguments& loss) {
  return {.predictions = loss.predictions,
          .log_sums = loss.saved,
          .classes = loss.loss == Loss::cross_entropy ? pass.target_classes : Indices{},
          .values = pass.target_values,
          .places = pass.target_places,
          .place_count = pass.target_count};
}

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(Workspace& workspace) : workspace_(workspace) {}

  Status copy(const Pass& pass, const Rows& input, const Output& output) override {
    return workspace_.apply(pass, {input, output.rows}, output.epilogue);
  }

  Status add_column_sums(const Pass& /*pass*/, const Rows& values, const Rows& sums) override {
    return workspace_.add_column_sums({values}, sums);
  }

  Status gather(const Pass& pass, const Rows& table, const Output& output) override {
    return workspace_.apply(pass, {table, output.rows, pass.token_ids}, output.epilogue);
  }

  // Even a dense gradient takes this way: the engine adds rows that repeat in a fixed order.
  Status scatter_add(const Pass& pass, const Rows& values, ParameterId table,
                     std::optional<std::int64_t> padding) override {
    Rows dense = values;
    if (dense.stride != dense.columns || padding) {
      dense.stride = dense.columns;
      TRY(workspace_.for_kernel({&dense}));
      TRY(copy(pass, values, {dense}));
    }
    if (padding) {
      TRY(launched(clear_rows_with_id(dense, pass.token_ids, *padding, workspace_.stream())));
    }
    return pass.add_rows(table, dense);
  }

  Status scatter(const Pass& pass, const Rows& values, const Rows& target) override {
    return launched(gpu::scatter(values, pass.token_ids, target, workspace_.stream()));
  }

  Status clear(const Rows& rows) override { return workspace_.clear(rows); }

  Status add_to_samples(const Pass& pass, const Rows& input, const Rows& table,
                        const Output& output) override {
    return workspace_.apply(pass, {.source = input, .result = output.rows, .table = table},
                            output.epilogue);
  }

  Status add_sample_sums(const Pass& pass, const Rows& values, const Rows& sums) override {
    const SumJob job{.values = values,
                     .result = sums,
                     .count = pass.samples,
                     .adds_to_result = true,
                     .samples = samples_of(pass)};
    return launched(sum_rows(job, workspace_.stream()));
  }

  Status matmul(const Pass& pass, const Rows& input, const Weight& weight, const Rows& bias,
                const Output& output) override {
    TRY(workspace_.multiply_by_weight(input, weight, output.rows));
    return workspace_.apply(pass, {.source = output.rows, .result = output.rows, .table = bias},
                            output.epilogue);
  }

  Status add_outer_products(const Pass& /*pass*/, const Rows& left, const Rows& right,
                            const Rows& sums) override {
    return workspace_.multiply({Factor{left}.transposed(), {right}, {sums}, Into::add});
  }

  Status layer_norm(const Pass& pass, const NormArguments& norm, const Rows& bias, float epsilon,
                    const Output& output) override {
    return normalize(pass, norm_job(norm), bias, epsilon, output);
  }

  Status layer_norm_input_gradient(const Pass& pass, const NormArguments& norm,
                                   const Rows& output_gradient, const Output& output) override {
    return norm_input_gradient(pass, norm_job(norm), output_gradient, output);
  }

  Status add_layer_norm_weight_gradient(const Pass& /*pass*/, const NormArguments& norm,
                                        const Rows& output_gradient, const Rows& sums) override {
    return workspace_.add_column_sums({.values = output_gradient, .norm = norm_job(norm)}, sums);
  }

  Status rms_norm(const Pass& pass, const RmsNormArguments& norm, float epsilon,
                  const Output& output) override {
    return normalize(pass, norm_job(norm), {}, epsilon, output);
  }

  Status rms_norm_input_gradient(const Pass& pass, const RmsNormArguments& norm,
                                 const Rows& output_gradient, const Output& output) override {
    return norm_input_gradient(pass, norm_job(norm), output_gradient, output);
  }

  Status add_rms_norm_weight_gradient(const Pass& /*pass*/, const RmsNormArguments& norm,
                                      const Rows& output_gradient, const Rows& sums) override {
    return workspace_.add_column_sums({.values = output_gradient, .norm = norm_job(norm)}, sums);
  }

  Status rotate(const Pass& pass, const Rows& input, const RotaryArguments& rotary,
                const Output& output) override {
    static_assert(RotaryJob::most_pairs == most_rotary_frequencies);
    RotaryJob job{.input = input,
                  .output = output.rows,
                  .samples = samples_of(pass),
                  .first_position = pass.first_position,
                  .pairs = std::ssize(rotary.frequencies),
                  .scale = rotary.scale};
    std::ranges::transform(rotary.frequencies, job.frequencies, [&](float frequency) {
      return rotary.is_inverse ? -frequency : frequency;
    });
    TRY(launched(gpu::rotate(job, workspace_.stream())));
    return finish(pass, output);
  }

  Status swiglu(const Pass& pass, const Rows& gate, const Rows& up, const Output& output) override {
    TRY(launched(gpu::swiglu({gate, up}, output.rows, workspace_.stream())));
    return finish(pass, output);
  }

  Status swiglu_gradient(const Pass& /*pass*/, const Rows& gate, const Rows& up,
                         const Rows& output_gradient, const Rows& gate_gradient,
                         const Rows& up_gradient) override {
    return launched(gpu::swiglu_gradient({gate, up}, output_gradient, {gate_gradient, up_gradient},
                                         workspace_.stream()));
  }

  Status attention(const Pass& pass, const AttentionArguments& attention,
                   const Output& output) override {
    TRY(attention_forward(workspace_, pass, attention, output.rows));
    return finish(pass, output);
  }

  Status attention_gradient(const Pass& pass, const AttentionArguments& attention,
                            const Rows& result, const Rows& output_gradient,
                            const AttentionParts& gradients) override {
    return attention_backward(workspace_, pass, attention, result, output_gradient, gradients);
  }

  Status attend_to_cache(const Pass& pass, const AttentionArguments& attention,
                         const Output& output) override {
    TRY(gpu::attend_to_cache(workspace_, attention, output.rows));
    return finish(pass, output);
  }

  Result<const LossSum*> loss(const Pass& pass, const LossArguments& loss) override {
    LossSum* losses = TRY(workspace_.for_kernel<LossSum>(pass.tokens()));
    TRY(launched(loss_of_rows(loss_job(pass, loss), losses, workspace_.stream())));
    LossSum* total = TRY(workspace_.for_loss());
    TRY(launched(total_loss(losses, pass.tokens(), total, loss.continues, workspace_.stream())));
    return total;
  }

  Status loss_gradient(const Pass& pass, const LossArguments& loss, float factor,
                       const Epilogue& epilogue) override {
    TRY(launched(gpu::loss_gradient(loss_job(pass, loss), factor, workspace_.stream())));
    return finish(pass, {loss.predictions, epilogue});
  }

 private:
  Status normalize(const Pass& pass, const NormJob& job, const Rows& bias, float epsilon,
                   const Output& output) {
    TRY(launched(norm_forward(job, bias, epsilon, output.rows, workspace_.stream())));
    return finish(pass, output);
  }

  // Its launch takes the residual sum with which a transformer's layers end their backward.
  Status norm_input_gradient(const Pass& pass, const NormJob& job, const Rows& output_gradient,
                             const Output& output) {
    const bool is_fused = output.epilogue.pointwise.empty();
    const Rows addend = is_fused ? output.epilogue.addend : Rows{};
    TRY(launched(norm_backward(job, output_gradient, addend, output.rows, workspace_.stream())));
    return is_fused ? Status() : finish(pass, output);
  }

  Workspace& workspace_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Workspace& workspace) {
  return std::make_unique<CudaKernels>(workspace);
}

}  // namespace headrace::models::gpu
