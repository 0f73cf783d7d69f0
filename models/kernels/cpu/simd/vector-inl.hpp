// What all kernels share: loops over rows of any length, and the exponential.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, line_floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

constexpr Floats floats;
constexpr Words words;
constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(floats));

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }
HWY_INLINE float sum_of(Vector vector) { return hn::GetLane(hn::SumOfLanes(floats, vector)); }
HWY_INLINE float max_of(Vector vector) { return hn::GetLane(hn::MaxOfLanes(floats, vector)); }

// Starts to bring a line into the first-level cache. The address need not be valid.
HWY_INLINE void fetch(const void* place) { __builtin_prefetch(place); }

HWY_INLINE Vector load_floats(const float* place) { return hn::LoadU(floats, place); }

// A bf16 is the upper half of its float.
HWY_INLINE Vector load_floats(const BFloat16* place) {
  const hn::Rebind<std::uint16_t, Floats> halves;
  const auto bits = hn::LoadU(halves, reinterpret_cast<const std::uint16_t*>(place));
  return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(words, bits)));
}

HWY_INLINE Vector load_floats(const Float16* place) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  return hn::PromoteTo(floats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(place)));
}

// How far ahead of a value to fetch, in floats. The processor's own guesses come too late for rows
// that are short or far apart. This reaches past a band's end, to where the next band lies.
HWY_INLINE std::int64_t lead_in(ConstMatrix matrix) {
  constexpr std::int64_t values_ahead = 2048;
  return divide_rounding_up(values_ahead, std::max(matrix.columns, line_floats)) * matrix.stride;
}

// One vector's place in a row. Lanes beyond the row's end load as `filler` and are never stored.
struct FullVector {
  std::int64_t first;

  HWY_INLINE Vector load(const float* row, float /*filler*/ = 0) const {
    return hn::LoadU(floats, row + first);
  }
  HWY_INLINE void store(Vector vector, float* row) const {
    hn::StoreU(vector, floats, row + first);
  }
};

struct PartialVector {
  std::int64_t first;
  std::size_t count;

  HWY_INLINE Vector load(const float* row, float filler = 0) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    float buffer[lanes] = {};
    std::copy_n(row + first, count, buffer);
    const Vector loaded = hn::LoadU(floats, buffer);
#else
    const Vector loaded = hn::MaskedLoad(hn::FirstN(floats, count), floats, row + first);
#endif
    return hn::IfThenElse(hn::FirstN(floats, count), loaded, splat(filler));
  }

  HWY_INLINE void store(Vector vector, float* row) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    float buffer[lanes];
    hn::StoreU(vector, floats, buffer);
    std::copy_n(buffer, count, row + first);
#else
    hn::BlendedStore(vector, hn::FirstN(floats, count), floats, row + first);
#endif
  }
};

// Calls `body` with the place of each vector in a row of `count` floats.
template <typename Count, typename Body>
HWY_INLINE void for_each_vector(Count count, const Body& body) {
  const auto end = static_cast<std::int64_t>(count);
  std::int64_t first = 0;
  for (; first + lanes <= end; first += lanes) {
    body(FullVector{first});
  }
  if (first < end) {
    body(PartialVector{first, static_cast<std::size_t>(end - first)});
  }
}

// e^x for x up to about 0, within a few units in the last place. NaN stays NaN. Results under e^-50
// become 0: they vanish beside the rest, and would slow later products down with subnormals.
HWY_INLINE Vector exponential(Vector x) {
  // Adding this leaves the nearest integer, with a float's exponent bias, in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector biased = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector exponent = hn::Sub(biased, rounder);
  const Vector power_of_two = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(words, biased)));

  // ln 2 in two parts, the first so short that its product is exact.
  Vector rest = hn::NegMulAdd(exponent, splat(0.693359375F), x);
  rest = hn::NegMulAdd(exponent, splat(-2.12194440e-4F), rest);

  // A minimax fit of e^rest between -ln(2)/2 and ln(2)/2.
  Vector series = hn::MulAdd(splat(0.00829030767F), rest, splat(0.0418979789F));
  series = hn::MulAdd(series, rest, splat(0.166676366F));
  series = hn::MulAdd(series, rest, splat(0.499991492F));
  series = hn::MulAdd(series, rest, splat(0.999999707F));
  series = hn::MulAdd(series, rest, splat(1));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-50)), hn::Mul(series, power_of_two));
}

}  // namespace headrace::models::HWY_NAMESPACE
