// Products so small that laying their factors out would cost more than it saves.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

HWY_INLINE float dot_product(const float* left, const float* right, std::int64_t length) {
  Vector sum = splat(0);
  for_each_vector(length,
                  [&](auto at) HWY_ATTR { sum = hn::MulAdd(at.load(left), at.load(right), sum); });
  return sum_of(sum);
}

void tiny_product(const Factor& left, const Factor& right, bool adds, Matrix product) {
  const std::int64_t depth = left.columns();
  const std::int64_t row_step = left.is_transposed ? 1 : left.stored.stride;
  const std::int64_t depth_step = left.is_transposed ? left.stored.stride : 1;
  for (std::int64_t row = 0; row < product.rows; ++row) {
    const float* factors = left.stored.data + row * row_step;
    float* sums = product.row(row);
    if (right.is_transposed) {
      for (std::int64_t column = 0; column < product.columns; ++column) {
        const float sum = dot_product(factors, right.stored.row(column), depth);
        sums[column] = adds ? sums[column] + sum : sum;
      }
      continue;
    }
    for_each_vector(product.columns, [&](auto at) HWY_ATTR {
      Vector sum = splat(0);
      for (std::int64_t term = 0; term < depth; ++term) {
        sum = hn::MulAdd(splat(factors[term * depth_step]), at.load(right.stored.row(term)), sum);
      }
      at.store(adds ? hn::Add(at.load(sums), sum) : sum, sums);
    });
  }
}

template <typename Float>
void dot_products(ConstMatrix left, MatrixOf<const Float> right, Matrix product) {
  constexpr std::int64_t at_once = 4;  // Independent sums, to keep the adders busy.
  const std::int64_t whole = left.columns / lanes * lanes;
  for (std::int64_t first = 0; first < right.rows; first += at_once) {
    const Float* weights[at_once];
    for (std::int64_t index = 0; index < at_once; ++index) {
      weights[index] = right.row(std::min(first + index, right.rows - 1));
    }
    for (std::int64_t row = 0; row < left.rows; ++row) {
      const float* factors = left.row(row);
      Vector sums[at_once] = {splat(0), splat(0), splat(0), splat(0)};
      for (std::int64_t term = 0; term < whole; term += lanes) {
        const Vector factor = load_floats(factors + term);
#pragma GCC unroll 4
        for (std::int64_t index = 0; index < at_once; ++index) {
          fetch(weights[index] + term + at_once * right.stride);
          sums[index] = hn::MulAdd(factor, load_floats(weights[index] + term), sums[index]);
        }
      }
      for (std::int64_t index = 0; index < std::min(at_once, right.rows - first); ++index) {
        float sum = sum_of(sums[index]);
        for (std::int64_t term = whole; term < left.columns; ++term) {
          sum += factors[term] * static_cast<float>(weights[index][term]);
        }
        product.row(row)[first + index] = sum;
      }
    }
  }
}

}  // namespace headrace::models::HWY_NAMESPACE
