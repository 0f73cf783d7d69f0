#include "mesh/host/reduction.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "tensor/half.hpp"

namespace headrace {
namespace {

constexpr DType complex64{0x14005};
constexpr DType complex128{0x18005};

template <Reduction reduction, typename T>
T combine(T earlier, T later) {
  if constexpr (reduction == Reduction::min) {
    return later < earlier || std::isnan(later) ? later : earlier;
  } else if constexpr (reduction == Reduction::max) {
    return later > earlier || std::isnan(later) ? later : earlier;
  } else {
    return static_cast<T>(earlier + later);
  }
}

// Elements are `Stored`, and are computed on as `Wide`.
template <Reduction reduction, typename Stored, typename Wide = Stored>
void reduce_elements(const Buffer& target, std::span<const Buffer> terms) {
  constexpr std::size_t block = 1024;
  std::array<Wide, block> totals{};
  const std::span<Stored> results = target.as<Stored>();
  for (std::size_t start = 0; start < results.size(); start += block) {
    const std::size_t count = std::min(block, results.size() - start);
    const Stored* first = terms.front().as<const Stored>().data() + start;
    for (std::size_t index = 0; index < count; ++index) {
      totals[index] = static_cast<Wide>(first[index]);
    }
    for (const Buffer& term : terms.subspan(1)) {
      const Stored* values = term.as<const Stored>().data() + start;
      for (std::size_t index = 0; index < count; ++index) {
        totals[index] = combine<reduction>(totals[index], static_cast<Wide>(values[index]));
      }
    }
    for (std::size_t index = 0; index < count; ++index) {
      if constexpr (reduction == Reduction::mean) {
        totals[index] /= static_cast<Wide>(terms.size());
      }
      results[start + index] = static_cast<Stored>(totals[index]);
    }
  }
}

// By Reduction. Null for those that a dtype lacks.
using Reductions = std::array<Reduce, 4>;

template <typename Stored, typename Wide = Stored>
constexpr Reductions for_reals{
    reduce_elements<Reduction::sum, Stored, Wide>, reduce_elements<Reduction::mean, Stored, Wide>,
    reduce_elements<Reduction::min, Stored, Wide>, reduce_elements<Reduction::max, Stored, Wide>};

// Unsigned sums have the bits of signed ones, and may wrap around.
template <typename T>
constexpr Reductions for_integers{reduce_elements<Reduction::sum, std::make_unsigned_t<T>>, nullptr,
                                  reduce_elements<Reduction::min, T>,
                                  reduce_elements<Reduction::max, T>};

Reductions reductions_of(DType dtype) {
  if (dtype == complex64 || dtype == complex128) {
    const Reductions parts = dtype == complex64 ? for_reals<float> : for_reals<double>;
    return {parts[0], parts[1], nullptr, nullptr};
  }
  switch (dtype) {
    case DType::f16: return for_reals<Float16, float>;
    case DType::bf16: return for_reals<BFloat16, float>;
    case DType::f32: return for_reals<float>;
    case DType::f64: return for_reals<double>;
    case DType::i8: return for_integers<std::int8_t>;
    case DType::i16: return for_integers<std::int16_t>;
    case DType::i32: return for_integers<std::int32_t>;
    case DType::i64: return for_integers<std::int64_t>;
    case DType::u8: return for_integers<std::uint8_t>;
    case DType::u16: return for_integers<std::uint16_t>;
    case DType::u32: return for_integers<std::uint32_t>;
    case DType::u64: return for_integers<std::uint64_t>;
    case DType::boolean:
      return {nullptr, nullptr, for_integers<std::uint8_t>[2], for_integers<std::uint8_t>[3]};
  }
  return {};
}

}  // namespace

const char* name_of(Reduction reduction) {
  constexpr std::array names{"sum", "mean", "minimum", "maximum"};
  return names[static_cast<std::size_t>(reduction)];
}

Result<Reduce> find_reduction(Reduction reduction, DType dtype) {
  if (const Reduce found = reductions_of(dtype)[static_cast<std::size_t>(reduction)]) {
    return found;
  }
  return fail(Code::argument, "there is no {} of {} over ranks", name_of(reduction),
              to_string(dtype));
}

}  // namespace headrace
