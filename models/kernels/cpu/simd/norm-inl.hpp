// Layer norm.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

// One input row, normalized as it is read.
struct NormalizedRow {
  const float* input;
  float mean;
  float inverse_deviation;

  HWY_INLINE NormalizedRow(const NormRows& rows, std::int64_t row)
      : input(rows.input.row(row)),
        mean(rows.moments.row(row)[0]),
        inverse_deviation(rows.moments.row(row)[1]) {}

  template <typename Place>
  [[nodiscard]] HWY_INLINE Vector load(Place at) const {
    return hn::Mul(hn::Sub(at.load(input, mean), splat(mean)), splat(inverse_deviation));
  }
};

void norm_forward(const NormRows& rows, const float* weight, const float* bias, float epsilon,
                  Matrix output) {
  const std::int64_t width = rows.input.columns;
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const float* input = rows.input.row(row);
    Vector sum = splat(0);
    for_each_vector(width, [&](auto at) HWY_ATTR { sum = hn::Add(sum, at.load(input)); });
    rows.moments.row(row)[0] = sum_of(sum) / static_cast<float>(width);
  }
  // A second pass, because the mean of the squares cancels badly when the mean is large. Each pass
  // has its own loop so that the processor can overlap the rows' chains of additions.
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const float* input = rows.input.row(row);
    const float mean = rows.moments.row(row)[0];
    Vector squares = splat(0);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const Vector centered = hn::Sub(at.load(input, mean), splat(mean));
      squares = hn::MulAdd(centered, centered, squares);
    });
    rows.moments.row(row)[1] = 1 / std::sqrt(sum_of(squares) / static_cast<float>(width) + epsilon);
  }
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const NormalizedRow normalized(rows, row);
    float* target = output.row(row);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      at.store(hn::MulAdd(normalized.load(at), at.load(weight), at.load(bias)), target);
    });
  }
}

void norm_input_gradient(const NormRows& rows, const float* weight, ConstMatrix output_gradient,
                         Matrix input_gradient) {
  const std::int64_t width = rows.input.columns;
  for (std::int64_t row = 0; row < input_gradient.rows; ++row) {
    const NormalizedRow normalized(rows, row);
    const float* source = output_gradient.row(row);
    float* target = input_gradient.row(row);

    // The gradient loses its parts along the constant row and along the normalized one.
    Vector along_constant = splat(0);
    Vector along_row = splat(0);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const Vector gradient = hn::Mul(at.load(source), at.load(weight));
      along_constant = hn::Add(along_constant, gradient);
      along_row = hn::MulAdd(gradient, normalized.load(at), along_row);
    });
    along_constant = splat(sum_of(along_constant) / static_cast<float>(width));
    along_row = splat(sum_of(along_row) / static_cast<float>(width));
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const Vector centered = hn::MulSub(at.load(source), at.load(weight), along_constant);
      const Vector rest = hn::NegMulAdd(normalized.load(at), along_row, centered);
      at.store(hn::Mul(rest, splat(normalized.inverse_deviation)), target);
    });
  }
}

void norm_add_weight_gradient(const NormRows& rows, ConstMatrix output_gradient, float* sums) {
  add_over_rows(rows.input, sums, [&](std::int64_t row, auto at) HWY_ATTR {
    return hn::Mul(at.load(output_gradient.row(row)), NormalizedRow(rows, row).load(at));
  });
}

}  // namespace headrace::models::HWY_NAMESPACE
