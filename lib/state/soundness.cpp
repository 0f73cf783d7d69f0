#include "state/soundness.hpp"

#include <algorithm>
#include <limits>

namespace headrace {
namespace {

// `infinity` is the dtype's pattern for it, above which lie the NaNs.
template <typename Bits>
bool has_unsound_bits(const Buffer& values, Bits infinity) {
  constexpr Bits all_but_sign = std::numeric_limits<Bits>::max() >> 1U;
  // Counting, unlike searching, is vectorised.
  return 0 < std::ranges::count_if(values.as<const Bits>(), [&](Bits bits) {
           return bits == infinity || (bits & all_but_sign) > infinity;
         });
}

bool has_unsound_value(const Buffer& values, DType dtype) {
  if (dtype == DType::f32) {
    return has_unsound_bits<std::uint32_t>(values, 0x7f800000);
  }
  return has_unsound_bits<std::uint16_t>(values, dtype == DType::f16 ? 0x7c00 : 0x7f80);
}

}  // namespace

Status check_soundness(const Weights& weights, Device& device) {
  for (const Parameter& parameter : weights.all()) {
    const Layout& layout = parameter.values.layout;
    if (parameter.frozen || !is_trainable(layout.dtype())) {
      continue;
    }
    for (const Segment& piece : parameter.held.pieces(device.piece_elements())) {
      const Tensor values = TRY(parameter.stored(piece).download(device));
      if (has_unsound_value(values.buffer, layout.dtype())) {
        return fail(Code::overflow, "`{}` is not finite", parameter.name);
      }
    }
  }
  return {};
}

}  // namespace headrace
