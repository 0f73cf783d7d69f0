// Copies, sums, GELU and dropout.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

void copy(ConstMatrix from, Matrix to) {
  const std::int64_t lead = lead_in(from);
  for (std::int64_t row = 0; row < from.rows; ++row) {
    const float* source = from.row(row);
    float* target = to.row(row);
    for_each_vector(from.columns, [&](auto at) HWY_ATTR {
      fetch(source + at.first + lead);
      at.store(at.load(source), target);
    });
  }
}

template <typename Narrow>
void widen(MatrixOf<const Narrow> from, Matrix to) {
  constexpr std::int64_t rows_ahead = 4;
  for (std::int64_t row = 0; row < from.rows; ++row) {
    const Narrow* source = from.row(row);
    float* target = to.row(row);
    std::int64_t column = 0;
    for (; column + lanes <= from.columns; column += lanes) {
      fetch(source + column + rows_ahead * from.stride);
      hn::StoreU(load_floats(source + column), floats, target + column);
    }
    for (; column < from.columns; ++column) {
      target[column] = static_cast<float>(source[column]);
    }
  }
}

void scale_by(float factor, Matrix values) {
  for (std::int64_t row = 0; row < values.rows; ++row) {
    float* target = values.row(row);
    for_each_vector(values.columns, [&](auto at) HWY_ATTR {
      at.store(hn::Mul(at.load(target), splat(factor)), target);
    });
  }
}

// Transposes one square of vectors. Dealing all elements out into even and odd ones rotates the
// bits of their indices by one, so log2(lanes) such rounds swap row and column. It also fetches
// the square below.
template <typename Float>
HWY_INLINE void transpose_square(MatrixOf<const Float> from, Matrix to) {
  Vector square[lanes];
#pragma GCC unroll 16
  for (std::int64_t row = 0; row < lanes; ++row) {
    fetch(from.row(row + lanes));
    square[row] = load_floats(from.row(row));
  }
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (std::int64_t rotated = 1; rotated < lanes; rotated *= 2) {
    Vector dealt[lanes];
#pragma GCC unroll 8
    for (std::int64_t pair = 0; pair < lanes / 2; ++pair) {
      dealt[pair] = hn::ConcatEven(floats, square[2 * pair + 1], square[2 * pair]);
      dealt[lanes / 2 + pair] = hn::ConcatOdd(floats, square[2 * pair + 1], square[2 * pair]);
    }
#pragma GCC unroll 16
    for (std::int64_t row = 0; row < lanes; ++row) {
      square[row] = dealt[row];
    }
  }
#endif
#pragma GCC unroll 16
  for (std::int64_t row = 0; row < lanes; ++row) {
    hn::StoreU(square[row], floats, to.row(row));
  }
}

template <typename Float>
void transpose(MatrixOf<const Float> from, Matrix to) {
  const std::int64_t full_rows = from.rows / lanes * lanes;
  const std::int64_t full_columns = from.columns / lanes * lanes;
  for (std::int64_t row = 0; row < full_rows; row += lanes) {
    for (std::int64_t column = 0; column < full_columns; column += lanes) {
      transpose_square(from.part({row, lanes, column, lanes}),
                       to.part({column, lanes, row, lanes}));
    }
  }
  for (std::int64_t row = 0; row < from.rows; ++row) {
    for (std::int64_t column = row < full_rows ? full_columns : 0; column < from.columns;
         ++column) {
      to.row(column)[row] = static_cast<float>(from.row(row)[column]);
    }
  }
}

// Replaces each vector of `to` with combined(it, its like in `from`).
template <typename Combined>
HWY_INLINE void combine(ConstMatrix from, Matrix to, const Combined& combined) {
  const std::int64_t source_lead = lead_in(from);
  const std::int64_t target_lead = lead_in(to);
  for (std::int64_t row = 0; row < to.rows; ++row) {
    const float* source = from.row(row);
    float* target = to.row(row);
    for_each_vector(to.columns, [&](auto at) HWY_ATTR {
      fetch(source + at.first + source_lead);
      fetch(target + at.first + target_lead);
      at.store(combined(at.load(target), at.load(source)), target);
    });
  }
}

void add(ConstMatrix from, Matrix to) {
  combine(from, to, [](Vector value, Vector addend) HWY_ATTR { return hn::Add(value, addend); });
}

void multiply(ConstMatrix factors, Matrix values) {
  combine(factors, values,
          [](Vector value, Vector factor) HWY_ATTR { return hn::Mul(value, factor); });
}

// Adds term(row, at) for all rows of `source` to `sums`. A few rows at a time are summed in a
// register, which saves stores and rounding error, while the source's next few are fetched.
template <typename Term>
HWY_INLINE void add_over_rows(ConstMatrix source, float* sums, const Term& term) {
  constexpr std::int64_t rows_at_once = 8;
  for (std::int64_t first = 0; first < source.rows; first += rows_at_once) {
    const std::int64_t end = std::min(first + rows_at_once, source.rows);
    for_each_vector(source.columns, [&](auto at) HWY_ATTR {
      Vector sum = splat(0);
      for (std::int64_t row = first; row < end; ++row) {
        fetch(source.row(row + rows_at_once) + at.first);
        sum = hn::Add(sum, term(row, at));
      }
      at.store(hn::Add(at.load(sums), sum), sums);
    });
  }
}

void add_column_sums(ConstMatrix values, float* sums) {
  const auto term = [&](std::int64_t row, auto at) HWY_ATTR { return at.load(values.row(row)); };
  add_over_rows(values, sums, term);
}

// GELU's tanh form equals x * sigmoid(z), where z = x * (linear + cubic * x^2).
template <bool with_slopes>
HWY_INLINE void gelu_row(float* values, float* slopes, std::int64_t slopes_lead,
                         std::int64_t count) {
  constexpr float linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr float cubic = linear * 0.044715F;
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Vector x = at.load(values);
    const Vector square = hn::Mul(x, x);
    const Vector minus_abs_z =
        hn::Mul(hn::Abs(x), hn::MulAdd(square, splat(-cubic), splat(-linear)));
    // The sigmoids of |z| and of -|z|, neither of which can overflow or cancel.
    const Vector odds = exponential(minus_abs_z);
    const Vector larger = hn::Div(splat(1), hn::Add(splat(1), odds));
    const Vector smaller = hn::Mul(odds, larger);
    const Vector sigmoid = hn::IfThenElse(hn::Lt(x, splat(0)), smaller, larger);
    at.store(hn::Mul(x, sigmoid), values);
    if constexpr (with_slopes) {
      fetch(slopes + at.first + slopes_lead);
      const Vector z_slope = hn::MulAdd(square, splat(3 * cubic), splat(linear));
      at.store(hn::MulAdd(hn::Mul(x, z_slope), hn::Mul(smaller, larger), sigmoid), slopes);
    }
  });
}

void gelu(Matrix values, Matrix slopes) {
  const std::int64_t lead = lead_in(slopes);
  for (std::int64_t row = 0; row < values.rows; ++row) {
    if (slopes.data == nullptr) {
      gelu_row<false>(values.row(row), nullptr, 0, values.columns);
    } else {
      gelu_row<true>(values.row(row), slopes.row(row), lead, values.columns);
    }
  }
}

// 32 random bits for each index: MurmurHash3's finalizer, with half of the key going in before each
// of its multiplications.
HWY_INLINE hn::Vec<Words> random_bits(std::int64_t first_index, std::uint64_t key) {
  const auto word = [](std::uint64_t bits)
                        HWY_ATTR { return hn::Set(words, static_cast<std::uint32_t>(bits)); };
  auto bits = hn::Add(hn::Iota(words, 0), word(key + static_cast<std::uint64_t>(first_index)));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), word(0x85ebca6bU));
  bits = hn::Xor(bits, word(key >> 32U));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), word(0xc2b2ae35U));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

void dropout(std::span<float> values, std::int64_t first, std::uint64_t key, float probability) {
  const auto threshold = hn::Set(words, static_cast<std::uint32_t>(probability * 0x1p32F));
  const Vector gain = splat(1 / (1 - probability));
  float* row = values.data();
  for_each_vector(values.size(), [&](auto at) HWY_ATTR {
    const auto dropped =
        hn::RebindMask(floats, hn::Lt(random_bits(first + at.first, key), threshold));
    at.store(hn::Mul(at.load(row), hn::IfThenZeroElse(dropped, gain)), row);
  });
}

}  // namespace headrace::models::HWY_NAMESPACE
