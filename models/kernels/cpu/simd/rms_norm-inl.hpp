// RMS norm.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

HWY_INLINE float dot_product(const float* left, const float* right, std::int64_t length) {
  Vector sum = splat(0);
  for_each_vector(length,
                  [&](auto at) HWY_ATTR { sum = hn::MulAdd(at.load(left), at.load(right), sum); });
  return sum_of(sum);
}

void rms_forward(const RmsRows& rows, const float* weight, float epsilon, Matrix output) {
  const std::int64_t width = rows.input.columns;
  // A loop of its own, so that the processor can overlap the rows' chains of additions.
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const float squares = dot_product(rows.input.row(row), rows.input.row(row), width);
    *rows.scales.row(row) = 1 / std::sqrt(squares / static_cast<float>(width) + epsilon);
  }
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const float* input = rows.input.row(row);
    const Vector scale = splat(*rows.scales.row(row));
    float* target = output.row(row);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      at.store(hn::Mul(hn::Mul(at.load(input), scale), at.load(weight)), target);
    });
  }
}

void rms_input_gradient(const RmsRows& rows, const float* weight, ConstMatrix output_gradient,
                        Matrix input_gradient) {
  const std::int64_t width = rows.input.columns;
  for (std::int64_t row = 0; row < input_gradient.rows; ++row) {
    const float* input = rows.input.row(row);
    const Vector scale = splat(*rows.scales.row(row));
    const float* source = output_gradient.row(row);
    float* target = input_gradient.row(row);

    // The gradient loses its part along the normalized row.
    Vector along_row = splat(0);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      along_row = hn::MulAdd(hn::Mul(at.load(source), at.load(weight)),
                             hn::Mul(at.load(input), scale), along_row);
    });
    along_row = splat(sum_of(along_row) / static_cast<float>(width));
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const Vector gradient = hn::Mul(at.load(source), at.load(weight));
      at.store(hn::Mul(hn::NegMulAdd(hn::Mul(at.load(input), scale), along_row, gradient), scale),
               target);
    });
  }
}

void rms_add_weight_gradient(const RmsRows& rows, ConstMatrix output_gradient, float* sums) {
  add_over_rows(rows.input, sums, [&](std::int64_t row, auto at) HWY_ATTR {
    const Vector normalized = hn::Mul(at.load(rows.input.row(row)), splat(*rows.scales.row(row)));
    return hn::Mul(at.load(output_gradient.row(row)), normalized);
  });
}

}  // namespace headrace::models::HWY_NAMESPACE
