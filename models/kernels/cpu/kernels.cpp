// Each kernel shares some vectorized loops' work among the threads.
#include "models/kernels/cpu/kernels.hpp"

#include <utility>
#include <vector>

#include "models/kernels/cpu/attention.hpp"
#include "models/kernels/cpu/epilogue.hpp"
#include "models/kernels/cpu/loss.hpp"
#include "models/kernels/cpu/products.hpp"
#include "models/kernels/cpu/rotary_table.hpp"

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

// Calls body(the group's columns of `tile`, its rows of the norm) for each group.
template <typename Body>
void for_groups(const RmsNormArguments& norm, const Tile& tile, const Body& body) {
  for (std::int64_t group = 0; group < norm.scales.columns; ++group) {
    const Tile part{tile.first_row, tile.rows, group * norm.weight.columns + tile.first_column,
                    tile.columns};
    body(part, RmsRows{matrix_of(norm.input).part(part),
                       matrix_of(norm.scales).part({tile.first_row, tile.rows, group, 1})});
  }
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
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      for (std::int64_t row = 0; row < band.rows; ++row) {
        const Rows source = table.some_rows(host.token_id(band.first_row + row), 1);
        copy_as_floats(simd_, source, result.some_rows(row, 1));
      }
    });
  }

  Status scatter_add(const Pass& pass, const Rows& values, ParameterId table,
                     std::optional<std::int64_t> padding) override {
    const HostPass host{pass, workspace_};
    if (pass.parameters[table].gradient == nullptr) {
      return pass.add_rows(table, padding ? TRY(without_padding(host, values, *padding)) : values);
    }
    const Matrix first_row = matrix_of(pass.gradient(table, 1, values.columns));
    workspace_.for_strips(matrix_of(values), [&](const Tile& strip) {
      for (std::int64_t token = 0; token < strip.rows; ++token) {
        if (const std::int64_t id = host.token_id(token); id != padding) {
          simd_.add(matrix_of(values).part({token, 1, strip.first_column, strip.columns}),
                    first_row.part({id, 1, strip.first_column, strip.columns}));
        }
      }
    });
    return {};
  }

  Status scatter(const Pass& pass, const Rows& values, const Rows& target) override {
    const HostPass host{pass, workspace_};
    workspace_.for_bands(matrix_of(values), [&](const Tile& band) {
      for (std::int64_t row = band.first_row; row < band.first_row + band.rows; ++row) {
        simd_.copy(matrix_of(values).some_rows(row, 1),
                   matrix_of(target).some_rows(host.token_id(row), 1));
      }
    });
    return {};
  }

  Status clear(const Rows& rows) override {
    for (std::int64_t row = 0; row < rows.rows; ++row) {
      std::fill_n(matrix_of(rows).row(row), rows.columns, 0.0F);
    }
    return {};
  }

  Status add_to_samples(const Pass& pass, const Rows& input, const Rows& table,
                        const Output& output) override {
    const HostPass host{pass, workspace_};
    const FinishTile finish_tile{host, output};
    const ConstMatrix addend = TRY(weights_of(table));
    const Matrix result = matrix_of(output.rows);
    workspace_.for_tasks(pass.samples, [&](std::int64_t sample, int /*thread*/) {
      const Tile rows = host.sample_tile(sample, 0, result.columns);
      simd_.copy(matrix_of(input).part(rows), result.part(rows));
      simd_.add(addend.some_rows(0, rows.rows), result.part(rows));
      finish_tile(rows);
    });
    return {};
  }

  Status add_sample_sums(const Pass& pass, const Rows& values, const Rows& sums) override {
    const HostPass host{pass, workspace_};
    workspace_.for_bands(matrix_of(sums), [&](const Tile& band) {
      for (std::int64_t sample = 0; sample < pass.samples; ++sample) {
        const ConstMatrix rows =
            matrix_of(values).part(host.sample_tile(sample, 0, values.columns));
        if (const std::int64_t count = std::min(band.rows, rows.rows - band.first_row); count > 0) {
          simd_.add(rows.some_rows(band.first_row, count),
                    matrix_of(sums).some_rows(band.first_row, count));
        }
      }
    });
    return {};
  }

  Status matmul(const Pass& pass, const Rows& input, const Weight& weight, const Rows& bias,
                const Output& output) override {
    const HostPass host{pass, workspace_};
    const Matrix result = matrix_of(output.rows);
    // The product takes over whichever sum comes first: the bias, or else a bare epilogue's.
    ConstMatrix addend{TRY(weights_of(bias)).data, result.rows, result.columns, 0};
    Output rest = output;
    if (addend.data == nullptr && output.epilogue.pointwise.empty()) {
      addend = matrix_of(std::exchange(rest.epilogue.addend, {}));
    }
    const FinishTile finish_tile{host, rest};
    return multiply_by_weight(workspace_, matrix_of(input), weight, addend, result,
                              std::cref(finish_tile));
  }

  Status add_outer_products(const Pass& /*pass*/, const Rows& left, const Rows& right,
                            const Rows& sums) override {
    return add_product_over_tokens(workspace_, matrix_of(left), matrix_of(right), matrix_of(sums));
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

  Status rms_norm(const Pass& pass, const RmsNormArguments& norm, float epsilon,
                  const Output& output) override {
    const ConstMatrix weights = TRY(weights_of(norm.weight));
    return write_bands(pass, output, [&](const Tile& band, Matrix /*result*/) {
      for_groups(norm, {band.first_row, band.rows, 0, weights.columns},
                 [&](const Tile& part, const RmsRows& rows) {
                   simd_.rms_forward(rows, weights.data, epsilon,
                                     matrix_of(output.rows).part(part));
                 });
    });
  }

  Status rms_norm_input_gradient(const Pass& pass, const RmsNormArguments& norm,
                                 const Rows& output_gradient, const Output& output) override {
    const ConstMatrix weights = TRY(weights_of(norm.weight));
    return write_bands(pass, output, [&](const Tile& band, Matrix /*result*/) {
      for_groups(norm, {band.first_row, band.rows, 0, weights.columns},
                 [&](const Tile& part, const RmsRows& rows) {
                   simd_.rms_input_gradient(rows, weights.data,
                                            matrix_of(output_gradient).part(part),
                                            matrix_of(output.rows).part(part));
                 });
    });
  }

  Status add_rms_norm_weight_gradient(const Pass& /*pass*/, const RmsNormArguments& norm,
                                      const Rows& output_gradient, const Rows& sums) override {
    const ConstMatrix gradient = matrix_of(output_gradient);
    workspace_.for_strips(gradient.some_columns(0, sums.columns), [&](const Tile& strip) {
      for_groups(norm, strip, [&](const Tile& part, const RmsRows& rows) {
        simd_.rms_add_weight_gradient(rows, gradient.part(part),
                                      matrix_of(sums).data + strip.first_column);
      });
    });
    return {};
  }

  Status rotate(const Pass& pass, const Rows& input, const RotaryArguments& rotary,
                const Output& output) override {
    const HostPass host{pass, workspace_};
    RotaryTable& table = table_for(rotary);
    table.extend_to(pass.first_position + pass.length);
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      for (std::int64_t row = 0; row < band.rows; ++row) {
        const std::int64_t token = band.first_row + row;
        simd_.rotate(std::span<const float>(matrix_of(input).row(token), input.columns),
                     table.at(host.place_of(token).position), rotary.is_inverse ? -1 : 1,
                     result.row(row));
      }
    });
  }

  Status swiglu(const Pass& pass, const Rows& gate, const Rows& up, const Output& output) override {
    return write_bands(pass, output, [&](const Tile& band, Matrix result) {
      simd_.swiglu(matrix_of(gate).part(band), matrix_of(up).part(band), result);
    });
  }

  Status swiglu_gradient(const Pass& /*pass*/, const Rows& gate, const Rows& up,
                         const Rows& output_gradient, const Rows& gate_gradient,
                         const Rows& up_gradient) override {
    workspace_.for_bands(matrix_of(gate), [&](const Tile& band) {
      simd_.swiglu_gradient(matrix_of(gate).part(band), matrix_of(up).part(band),
                            matrix_of(output_gradient).part(band),
                            part_if_any(matrix_of(gate_gradient), band),
                            part_if_any(matrix_of(up_gradient), band));
    });
    return {};
  }

  Status attention(const Pass& pass, const AttentionArguments& attention,
                   const Output& output) override {
    const HostPass host{pass, workspace_};
    const FinishTile finish_tile{host, output};
    return attention_forward(host, attention, matrix_of(output.rows), std::cref(finish_tile));
  }

  Status attention_gradient(const Pass& pass, const AttentionArguments& attention,
                            const Rows& /*result*/, const Rows& output_gradient,
                            const AttentionParts& gradients) override {
    return attention_backward({pass, workspace_}, attention, matrix_of(output_gradient), gradients);
  }

  Status attend_to_cache(const Pass& pass, const AttentionArguments& attention,
                         const Output& output) override {
    TRY(cpu::attend_to_cache({pass, workspace_}, attention, matrix_of(output.rows)));
    return finish(pass, output);
  }

  Result<const LossSum*> loss(const Pass& pass, const LossArguments& loss) override {
    const LossSum before = loss.continues ? total_ : LossSum();
    const LossSum own = loss_forward(loss.loss, {pass, workspace_}, matrix_of(loss.predictions),
                                     matrix_of(loss.saved));
    total_ = {before.sum + own.sum, before.weight + own.weight};
    return &total_;
  }

  Status loss_gradient(const Pass& pass, const LossArguments& loss, float factor,
                       const Epilogue& epilogue) override {
    const HostPass host{pass, workspace_};
    const Output output{loss.predictions, epilogue};
    const FinishTile finish_tile{host, output};
    loss_backward(loss.loss, host, matrix_of(loss.predictions), matrix_of(loss.saved), factor,
                  std::cref(finish_tile));
    return {};
  }

 private:
  RotaryTable& table_for(const RotaryArguments& rotary) {
    const auto known = std::ranges::find_if(
        rotary_tables_, [&](const RotaryTable& table) { return table.serves(rotary); });
    return known != rotary_tables_.end() ? *known : rotary_tables_.emplace_back(rotary);
  }

  // A copy in which the padding token's rows are zeros.
  Result<Rows> without_padding(const HostPass& pass, const Rows& values, std::int64_t padding) {
    const Rows kept = Rows::dense(TRY(workspace_.for_kernel.reserve(values.rows * values.columns)),
                                  values.rows, values.columns);
    simd_.copy(matrix_of(values), matrix_of(kept));
    for (std::int64_t token = 0; token < kept.rows; ++token) {
      if (pass.token_id(token) == padding) {
        TRY(clear(kept.some_rows(token, 1)));
      }
    }
    return kept;
  }

  // Calls write(band, that part of the output) for each band, and then the epilogue.
  template <typename Write>
  Status write_bands(const Pass& pass, const Output& output, const Write& write) {
    const HostPass host{pass, workspace_};
    const FinishTile finish_tile{host, output};
    const Matrix result = matrix_of(output.rows);
    workspace_.for_bands(result, [&](const Tile& band) {
      write(band, result.part(band));
      finish_tile(band);
    });
    return {};
  }

  Workspace& workspace_;
  const SimdKernels& simd_;
  std::vector<RotaryTable> rotary_tables_;
  LossSum total_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Workspace& workspace) {
  return std::make_unique<CpuKernels>(workspace);
}

}  // namespace headrace::models::cpu
