// The linear operation, where nearly all the time goes.
#include "models/cpu/operation.hpp"
#include "models/cpu/products.hpp"

namespace headrace::models::cpu {
namespace {

class Linear final : public TiledOperation {
 public:
  explicit Linear(const spec::Linear& linear) : spec_(linear) {}

  Status forward(const HostPass& pass, const HostTape& tape, Matrix output,
                 const OnTile& done) override {
    const auto finish = [&](const Tile& tile) {
      if (spec_.bias) {
        const ConstMatrix bias{pass.parameters[*spec_.bias].values, output.rows, output.columns, 0};
        pass.kernels().add(bias.part(tile), output.part(tile));
      }
      done(tile);
    };
    return for_forward_.compute(pass, tape.input, weight(pass, tape.input.columns, output.columns),
                                output, std::cref(finish));
  }

  Status backward_input(const HostPass& pass, const HostTape& /*tape*/, ConstMatrix output_gradient,
                        Matrix input_gradient, const OnTile& done) override {
    const Factor forward_factor = weight(pass, input_gradient.columns, output_gradient.columns);
    return for_backward_.compute(pass, output_gradient, forward_factor.transposed(), input_gradient,
                                 done);
  }

  Status backward_weights(const HostPass& pass, const HostTape& tape,
                          ConstMatrix output_gradient) override {
    if (spec_.bias && pass.parameters[*spec_.bias].is_trained) {
      float* sums = pass.parameters[*spec_.bias].gradient;
      pass.workspace.for_strips(output_gradient, [&](const Tile& strip) {
        pass.kernels().add_column_sums(output_gradient.part(strip), sums + strip.first_column);
      });
    }
    if (!pass.parameters[spec_.weight].is_trained) {
      return {};
    }
    const ConstMatrix left = spec_.is_transposed ? output_gradient : tape.input;
    const ConstMatrix right = spec_.is_transposed ? tape.input : output_gradient;
    const Matrix sums =
        Matrix::dense(pass.parameters[spec_.weight].gradient, left.columns, right.columns);
    return add_product_over_tokens(pass, left, right, sums);
  }

 private:
  // The weight as [inputs, outputs].
  [[nodiscard]] Factor weight(const HostPass& pass, std::int64_t inputs,
                              std::int64_t outputs) const {
    const float* values = pass.parameters[spec_.weight].values;
    if (spec_.is_transposed) {
      return {ConstMatrix::dense(values, outputs, inputs), true};
    }
    return {ConstMatrix::dense(values, inputs, outputs)};
  }

  spec::Linear spec_;
  WeightProduct for_forward_;
  WeightProduct for_backward_;
};

}  // namespace

std::unique_ptr<TiledOperation> make_linear(const spec::Linear& linear) {
  return std::make_unique<Linear>(linear);
}

}  // namespace headrace::models::cpu
