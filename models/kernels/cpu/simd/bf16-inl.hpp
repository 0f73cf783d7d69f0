// Products of pairs of bf16, with AVX-512 BF16. This Highway does not know its instructions, so
// they are written out, and are only to be run on a CPU that has them.
// Part of kernels.cpp, which includes it once for each instruction set.

#if HWY_TARGET == HWY_AVX3
namespace headrace::models::HWY_NAMESPACE {

struct PairTerms {
  static HWY_INLINE Vector add(Vector left, Vector right, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
  }
};

void multiply_pairs(const BlockProduct& block, Prefetcher& upcoming) {
  multiply_columns<PairTerms>(block, 0, upcoming);
}

// The first `count` of a row's values, or 32 if it has more, as bf16. The rest are zeros.
HWY_INLINE __m512i load_halves(const BFloat16* row, std::int64_t count) {
  const __mmask32 mask = _bzhi_u32(~0U, static_cast<unsigned>(std::min(count, 2 * lanes)));
  return _mm512_maskz_loadu_epi16(mask, row);
}

HWY_INLINE __m512i load_halves(const float* row, std::int64_t count) {
  const __mmask32 mask = _bzhi_u32(~0U, static_cast<unsigned>(std::min(count, 2 * lanes)));
  const __m512 first = _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), row);
  const __m512 second = _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask >> lanes), row + lanes);
  __m512i rounded;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first), "v"(second));
  return rounded;
}

HWY_INLINE void store_pairs(__m512i pairs, float* row, std::int64_t count) {
  const auto kept = static_cast<unsigned>(std::clamp<std::int64_t>(count, 0, lanes));
  _mm512_mask_storeu_epi32(row, static_cast<__mmask16>(_bzhi_u32(~0U, kept)), pairs);
}

template <typename Float>
void pair_columns(MatrixOf<const Float> from, Matrix to) {
  constexpr std::int64_t rows_ahead = 4;
  for (std::int64_t row = 0; row < from.rows; ++row) {
    for (std::int64_t column = 0; column < from.columns; column += 2 * lanes) {
      fetch(from.row(row + rows_ahead) + column);
      fetch(from.row(row + rows_ahead) + column + lanes);
      store_pairs(load_halves(from.row(row) + column, from.columns - column),
                  to.row(row) + column / 2, to.columns - column / 2);
    }
  }
}

template <typename Float>
void pair_rows(MatrixOf<const Float> from, Matrix to) {
  constexpr std::int64_t rows_ahead = 8;
  // Pair i takes half i of one vector, and half i of another, whose halves count from 32.
  const __m512i pair_numbers = hn::Iota(words, 0).raw;
  const __m512i first_pairs = _mm512_add_epi32(
      _mm512_mullo_epi32(pair_numbers, _mm512_set1_epi32(0x10001)), _mm512_set1_epi32(32 << 16));
  const __m512i second_pairs = _mm512_add_epi16(first_pairs, _mm512_set1_epi16(lanes));
  for (std::int64_t row = 0; row < from.rows; row += 2) {
    for (std::int64_t column = 0; column < from.columns; column += 2 * lanes) {
      for (std::int64_t line = 0; line < 4; ++line) {
        fetch(from.row(row + rows_ahead + line / 2) + column + line % 2 * lanes);
      }
      const std::int64_t count = from.columns - column;
      const __m512i even = load_halves(from.row(row) + column, count);
      const __m512i odd = load_halves(from.row(row + 1) + column, row + 1 < from.rows ? count : 0);
      float* target = to.row(row / 2) + column;
      store_pairs(_mm512_permutex2var_epi16(even, first_pairs, odd), target, count);
      store_pairs(_mm512_permutex2var_epi16(even, second_pairs, odd), target + lanes,
                  count - lanes);
    }
  }
}

constexpr PairKernels pair_kernels{
    .pair_columns = pair_columns<float>,
    .pair_narrow_columns = pair_columns<BFloat16>,
    .pair_rows = pair_rows<float>,
    .pair_narrow_rows = pair_rows<BFloat16>,
    .multiply_block = multiply_pairs,
};

}  // namespace headrace::models::HWY_NAMESPACE
#endif
