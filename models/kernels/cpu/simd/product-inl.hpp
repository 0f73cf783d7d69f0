// The arithmetic of matrix products, in patches whose sums fill the vector registers.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

// AVX-512 and Arm have 32 registers, and AVX2 has 16.
constexpr int patch_vectors = HWY_ARCH_X86 && lanes < 16 ? 2 : 4;
constexpr int patch_rows(int vectors) { return vectors == 1 ? 8 : 6; }

// How a term is added to a sum.
struct FloatTerms {
  static HWY_INLINE Vector add(Vector left, Vector right, Vector sum) {
    return hn::MulAdd(left, right, sum);
  }
};

// Each value is one running sum of its terms in order, so it has the same bits in any patch.
// `at` is the place of the first vector in a row of the right factor and of the product.
template <typename Terms, int rows, int vectors, typename Place>
HWY_NOINLINE void multiply_patch(const BlockProduct& block, std::int64_t first_row, Place at,
                                 Prefetcher& upcoming) {
  constexpr std::int64_t terms_a_prefetch = 4;
  // The left factor is read a value at a time, and so may be transposed for free.
  const auto& [stored, is_transposed] = block.left;
  const std::int64_t row_step = is_transposed ? 1 : stored.stride;
  const std::int64_t term_step = is_transposed ? stored.stride : 1;
  const float* left = stored.data + first_row * row_step;
  const float* right = block.right.data;
  const std::int64_t right_step = block.right.stride;
  const Matrix product = block.product.some_rows(first_row, rows);
  const bool adds = block.addend.data != nullptr;
  const ConstMatrix addend = adds ? block.addend.some_rows(first_row, rows) : ConstMatrix(product);

  Vector sums[rows][vectors];
#pragma GCC unroll 24
  for (int index = 0; index < rows * vectors; ++index) {
    sums[index / vectors][index % vectors] = splat(0);
    fetch(product.row(index / vectors) + at.first + index % vectors * lanes);
  }
  if (addend.data != product.data) {
#pragma GCC unroll 24
    for (int index = 0; index < rows * vectors; ++index) {
      fetch(addend.row(index / vectors) + at.first + index % vectors * lanes);
    }
  }
  const auto add_term = [&]() HWY_ATTR __attribute__((always_inline)) {
    Vector factors[vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < vectors; ++vector) {
      factors[vector] = at.load(right + vector * lanes);
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      const Vector factor = splat(left[row * row_step]);
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        sums[row][vector] = Terms::add(factor, factors[vector], sums[row][vector]);
      }
    }
    left += term_step;
    right += right_step;
  };
  std::int64_t terms = block.right.rows;
  for (; terms >= terms_a_prefetch; terms -= terms_a_prefetch) {
    upcoming.advance();
#pragma GCC unroll 4
    for (int term = 0; term < terms_a_prefetch; ++term) {
      add_term();
    }
  }
  for (; terms > 0; --terms) {
    add_term();
  }
#pragma GCC unroll 24
  for (int index = 0; index < rows * vectors; ++index) {
    const std::int64_t row = index / vectors;
    const std::int64_t column = index % vectors * lanes;
    const Vector sum = sums[row][index % vectors];
    at.store(adds ? hn::Add(at.load(addend.row(row) + column), sum) : sum,
             product.row(row) + column);
  }
}

// Covers the rows from `first_row` on, with lower patches for those that are left over.
template <typename Terms, int vectors, int rows = patch_rows(vectors), typename Place>
void multiply_strip(const BlockProduct& block, std::int64_t first_row, Place at,
                    Prefetcher& upcoming) {
  for (; first_row + rows <= block.product.rows; first_row += rows) {
    multiply_patch<Terms, rows, vectors>(block, first_row, at, upcoming);
  }
  if constexpr (rows > 1) {
    multiply_strip<Terms, vectors, (rows > 4 ? 4 : rows / 2)>(block, first_row, at, upcoming);
  }
}

template <typename Terms, int vectors = patch_vectors>
void multiply_columns(const BlockProduct& block, std::int64_t first, Prefetcher& upcoming) {
  for (; first + vectors * lanes <= block.product.columns; first += vectors * lanes) {
    multiply_strip<Terms, vectors>(block, 0, FullVector{first}, upcoming);
  }
  if constexpr (vectors > 1) {
    multiply_columns<Terms, vectors / 2>(block, first, upcoming);
  } else if (const auto rest = static_cast<std::size_t>(block.product.columns - first); rest > 0) {
    multiply_strip<Terms, 1, 4>(block, 0, PartialVector{first, rest}, upcoming);
  }
}

void multiply_block(const BlockProduct& block, Prefetcher& upcoming) {
  multiply_columns<FloatTerms>(block, 0, upcoming);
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
