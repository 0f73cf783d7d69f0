// Each kernel queues a few launches or products. All but matmul read weights where they lie.
#include "models/kernels/cuda/kernels.hpp"

#include "models/kernels/cuda/attention.hpp"

namespace headrace::models::gpu {
namespace {

NormJob norm_job(const NormArguments& norm) { return {norm.input, norm.moments, norm.weight}; }

LossJob loss_job(const Pass& pass, const LossArguments& loss) {
  return {loss.predictions, loss.saved,
          loss.loss == Loss::cross_entropy ? pass.target_classes : Indices{}, pass.target_values};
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
  Status scatter_add(const Pass& pass, const Rows& values, ParameterId table) override {
    Rows dense = values;
    if (dense.stride != dense.columns) {
      dense.stride = dense.columns;
      TRY(workspace_.for_kernel({&dense}));
      TRY(copy(pass, values, {dense}));
    }
    return pass.add_rows(table, dense);
  }

  Status add_to_samples(const Pass& pass, const Rows& input, const Rows& table,
                        const Output& output) override {
    return workspace_.apply(pass, {.source = input, .result = output.rows, .table = table},
                            output.epilogue);
  }

  Status add_sample_sums(const Pass& pass, const Rows& values, const Rows& sums) override {
    const SumJob job{.values = values,
                     .result = sums,
                     .group_step = 1,
                     .row_step = pass.length,
                     .count = pass.samples,
                     .adds_to_result = true};
    return launched(sum_rows(job, workspace_.stream()));
  }

  Status matmul(const Pass& pass, const Rows& input, const Weight& weight, const Rows& bias,
                const Output& output) override {
    const Factor right = TRY(workspace_.factor_of(pass, weight));
    TRY(workspace_.multiply({{input}, right, {output.rows}}));
    return workspace_.apply(pass, {.source = output.rows, .result = output.rows, .table = bias},
                            output.epilogue);
  }

  Status add_outer_products(const Pass& /*pass*/, const Rows& left, const Rows& right,
                            const Rows& sums) override {
    return workspace_.multiply({Factor{left}.transposed(), {right}, {sums}, Into::add});
  }

  Status layer_norm(const Pass& pass, const NormArguments& norm, const Rows& bias, float epsilon,
                    const Output& output) override {
    TRY(launched(norm_forward(norm_job(norm), bias, epsilon, output.rows, workspace_.stream())));
    return workspace_.finish(pass, output);
  }

  // Its launch takes the residual sum with which a transformer's layers end their backward.
  Status layer_norm_input_gradient(const Pass& pass, const NormArguments& norm,
                                   const Rows& output_gradient, const Output& output) override {
    const bool is_fused = output.epilogue.pointwise.empty();
    const Rows addend = is_fused ? output.epilogue.addend : Rows{};
    TRY(launched(
        norm_backward(norm_job(norm), output_gradient, addend, output.rows, workspace_.stream())));
    return is_fused ? Status() : workspace_.finish(pass, output);
  }

  Status add_layer_norm_weight_gradient(const Pass& /*pass*/, const NormArguments& norm,
                                        const Rows& output_gradient, const Rows& sums) override {
    return workspace_.add_column_sums(
        {.values = output_gradient, .norm_input = norm.input, .moments = norm.moments}, sums);
  }

  Status attention(const Pass& pass, const AttentionArguments& attention,
                   const Output& output) override {
    TRY(attention_forward(workspace_, pass, attention, output.rows));
    return workspace_.finish(pass, output);
  }

  Status attention_gradient(const Pass& pass, const AttentionArguments& attention,
                            const Rows& result, const Rows& output_gradient,
                            const Output& output) override {
    TRY(attention_backward(workspace_, pass, attention, result, output_gradient, output.rows));
    return workspace_.finish(pass, output);
  }

  Result<const LossSum*> loss(const Pass& pass, const LossArguments& loss) override {
    Rows room = Rows::dense(nullptr, pass.tokens(), sizeof(LossSum) / sizeof(float));
    TRY(workspace_.for_kernel({&room}));
    auto* const losses = static_cast<LossSum*>(room.data);
    TRY(launched(loss_of_rows(loss_job(pass, loss), losses, workspace_.stream())));
    TRY(launched(total_loss(losses, pass.tokens(), workspace_.stream())));
    return losses;
  }

  Status loss_gradient(const Pass& pass, const LossArguments& loss, float factor,
                       const Epilogue& epilogue) override {
    TRY(launched(gpu::loss_gradient(loss_job(pass, loss), factor, workspace_.stream())));
    return workspace_.finish(pass, {loss.predictions, epilogue});
  }

 private:
  Workspace& workspace_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Workspace& workspace) {
  return std::make_unique<CudaKernels>(workspace);
}

}  // namespace headrace::models::gpu
