// Each kernel shares some vectorized loops' work among the threads.
#include "models/kernels/cpu/kernels.hpp"

#include <map>
#include <utility>

#include "models/kernels/cpu/attention.hpp"
#include "models/kernels/cpu/epilogue.hpp"
#include "models/kernels/cpu/loss.hpp"
#include "models/kernels/cpu/products.hpp"

namespace headrace::models::cpu {
namespace {

Result<ConstMatrix> weights_of(const Rows& rows) {
  if (rows.dtype != DType::f32) {
    return fail(Code::argument, "the CPU's kernels need weights in f32, not {}",
                to_string(rows.dtype));
  }
  return ConstMatrix(matrix_of(rows));
}

NormRows norm_rows(const NormArguments& norm, const Tile& tile) {
  return {matrix_of(norm.input).part(tile),
          matrix_of(norm.moments).some_rows(tile.first_row, tile.rows)};
}

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(Workspace& workspace) : workspace_(workspace), simd_(workspace.simd) {}

  Status copy(const Pass& pass, const Rows& input, const Output& output) override {
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      simd_.copy(matrix_of(input).part(band), result);
    });
  }

  Status add_column_sums(const Pass& /*pass*/, const Rows& values, const Rows& sums) override {
    workspace_.for_strips(matrix_of(values), [&](const Tile& strip) {
      simd_.add_column_sums(matrix_of(values).part(strip),
                            matrix_of(sums).data + strip.first_column);
    });
    return {};
  }

  Status gather(const Pass& pass, const Rows& table, const Output& output) override {
    const HostPass host{pass, workspace_};
    const ConstMatrix rows = TRY(weights_of(table));
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      for (std::int64_t row = 0; row < band.rows; ++row) {
        simd_.copy(rows.some_rows(host.token_id(band.first_row + row), 1),
                   result.some_rows(row, 1));
      }
    });
  }

  Status scatter_add(const Pass& pass, const Rows& values, ParameterId table) override {
    if (pass.parameters[table].gradient == nullptr) {
      return pass.add_rows(table, values);
    }
    const HostPass host{pass, workspace_};
    const Matrix first_row = matrix_of(pass.gradient(table, 1, values.columns));
    workspace_.for_strips(matrix_of(values), [&](const Tile& strip) {
      for (std::int64_t token = 0; token < strip.rows; ++token) {
        simd_.add(matrix_of(values).part({token, 1, strip.first_column, strip.columns}),
                  first_row.part({host.token_id(token), 1, strip.first_column, strip.columns}));
      }
    });
    return {};
  }

  Status add_to_samples(const Pass& pass, const Rows& input, const Rows& table,
                        const Output& output) override {
    const HostPass host{pass, workspace_};
    const FinishTile finish{host, output};
    const ConstMatrix addend = TRY(weights_of(table));
    const Matrix result = matrix_of(output.rows);
    workspace_.for_tasks(pass.samples, [&](std::int64_t sample, int /*thread*/) {
      const Tile rows{sample * pass.length, pass.length, 0, result.columns};
      simd_.copy(matrix_of(input).part(rows), result.part(rows));
      simd_.add(addend, result.part(rows));
      finish(rows);
    });
    return {};
  }

  Status add_sample_sums(const Pass& pass, const Rows& values, const Rows& sums) override {
    workspace_.for_bands(matrix_of(sums), [&](const Tile& band) {
      for (std::int64_t sample = 0; sample < pass.samples; ++sample) {
        const ConstMatrix rows = matrix_of(values).some_rows(sample * pass.length, pass.length);
        simd_.add(rows.part(band), matrix_of(sums).part(band));
      }
    });
    return {};
  }

  Status matmul(const Pass& pass, const Rows& input, const Weight& weight, const Rows& bias,
                const Output& output) override {
    const HostPass host{pass, workspace_};
    const FinishTile finish{host, output};
    const Matrix result = matrix_of(output.rows);
    const Factor right{TRY(weights_of(weight.stored)), weight.is_transposed};
    const ConstMatrix biases{TRY(weights_of(bias)).data, result.rows, result.columns, 0};
    const auto add_bias_and_finish = [&](const Tile& tile) {
      if (biases.data != nullptr) {
        simd_.add(biases.part(tile), result.part(tile));
      }
      finish(tile);
    };
    WeightProduct& product = products_[{weight.id, weight.is_transposed}];
    return product.compute(host, matrix_of(input), right, result, std::cref(add_bias_and_finish));
  }

  Status add_outer_products(const Pass& pass, const Rows& left, const Rows& right,
                            const Rows& sums) override {
    return add_product_over_tokens({pass, workspace_}, matrix_of(left), matrix_of(right),
                                   matrix_of(sums));
  }

  Status layer_norm(const Pass& pass, const NormArguments& norm, const Rows& bias, float epsilon,
                    const Output& output) override {
    const ConstMatrix weights = TRY(weights_of(norm.weight));
    const ConstMatrix biases = TRY(weights_of(bias));
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      simd_.norm_forward(norm_rows(norm, band), weights.data, biases.data, epsilon, result);
    });
  }

  Status layer_norm_input_gradient(const Pass& pass, const NormArguments& norm,
                                   const Rows& output_gradient, const Output& output) override {
    const ConstMatrix weights = TRY(weights_of(norm.weight));
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      simd_.norm_input_gradient(norm_rows(norm, band), weights.data,
                                matrix_of(output_gradient).part(band), result);
    });
  }

  Status add_layer_norm_weight_gradient(const Pass& /*pass*/, const NormArguments& norm,
                                        const Rows& output_gradient, const Rows& sums) override {
    const ConstMatrix gradient = matrix_of(output_gradient);
    workspace_.for_strips(gradient, [&](const Tile& strip) {
      simd_.norm_add_weight_gradient(norm_rows(norm, strip), gradient.part(strip),
                                     matrix_of(sums).data + strip.first_column);
    });
    return {};
  }

  Status attention(const Pass& pass, const AttentionArguments& attention,
                   const Output& output) override {
    const HostPass host{pass, workspace_};
    const FinishTile finish{host, output};
    return attention_forward(host, attention, matrix_of(output.rows), std::cref(finish));
  }

  Status attention_gradient(const Pass& pass, const AttentionArguments& attention,
                            const Rows& /*result*/, const Rows& output_gradient,
                            const Output& output) override {
    const HostPass host{pass, workspace_};
    const FinishTile finish{host, output};
    return attention_backward(host, attention, matrix_of(output_gradient), matrix_of(output.rows),
                              std::cref(finish));
  }

  Result<const LossSum*> loss(const Pass& pass, const LossArguments& loss) override {
    total_ = loss_forward(loss.loss, {pass, workspace_}, matrix_of(loss.predictions),
                          matrix_of(loss.saved));
    return &total_;
  }

  Status loss_gradient(const Pass& pass, const LossArguments& loss, float factor,
                       const Epilogue& epilogue) override {
    const HostPass host{pass, workspace_};
    const Output output{loss.predictions, epilogue};
    const FinishTile finish{host, output};
    loss_backward(loss.loss, host, matrix_of(loss.predictions), matrix_of(loss.saved), factor,
                  std::cref(finish));
    return {};
  }

 private:
  // Calls write(band, that part of the output) for each band, and then the epilogue.
  template <typename Write>
  Status write_bands(const Pass& pass, const Output& output, const Write& write) {
    const HostPass host{pass, workspace_};
    const FinishTile finish{host, output};
    const Matrix result = matrix_of(output.rows);
    workspace_.for_bands(result, [&](const Tile& band) {
      write(band, result.part(band));
      finish(band);
    });
    return {};
  }

  Workspace& workspace_;
  const SimdKernels& simd_;
  std::map<std::pair<ParameterId, bool>, WeightProduct> products_;  // For each orientation.
  LossSum total_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Workspace& workspace) {
  return std::make_unique<CpuKernels>(workspace);
}

}  // namespace headrace::models::cpu
