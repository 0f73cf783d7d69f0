// Rotary positions.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

void rotate(std::span<const float> input, std::span<const float> turns, float direction,
            float* output) {
  const std::size_t pairs = turns.size() / 2;
  for (std::size_t head = 0; head < input.size(); head += turns.size()) {
    for_each_vector(pairs, [&](auto at) HWY_ATTR {
      const Vector cosine = at.load(turns.data());
      const Vector sine = hn::Mul(at.load(&turns[pairs]), splat(direction));
      const Vector first = at.load(&input[head]);
      const Vector second = at.load(&input[head + pairs]);
      at.store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), output + head);
      at.store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), output + head + pairs);
    });
  }
}

}  // namespace headrace::models::HWY_NAMESPACE
