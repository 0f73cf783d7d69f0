// Softmax and squared error, a row at a time.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

HWY_INLINE float largest_in(std::span<const float> values) {
  Vector largest = splat(minus_infinity);
  for_each_vector(values.size(), [&](auto at) HWY_ATTR {
    largest = hn::Max(largest, at.load(values.data(), minus_infinity));
  });
  return max_of(largest);
}

float log_sum_exp(std::span<const float> logits) {
  const float largest = largest_in(logits);
  // Summed in pieces: in one long sum, a large vocabulary's many tiny terms would be rounded away.
  constexpr std::size_t piece_size = 1024;
  double total = 0;
  for (std::size_t first = 0; first < logits.size(); first += piece_size) {
    const float* piece = &logits[first];
    Vector sum = splat(0);
    for_each_vector(std::min(piece_size, logits.size() - first), [&](auto at) HWY_ATTR {
      sum = hn::Add(sum, exponential(hn::Sub(at.load(piece, minus_infinity), splat(largest))));
    });
    total += sum_of(sum);
  }
  return static_cast<float>(largest + std::log(total));
}

void scaled_softmax(std::span<float> logits, float log_sum, float factor) {
  float* row = logits.data();
  for_each_vector(logits.size(), [&](auto at) HWY_ATTR {
    at.store(hn::Mul(exponential(hn::Sub(at.load(row), splat(log_sum))), splat(factor)), row);
  });
}

float squared_distance(std::span<const float> values, const float* targets) {
  Vector sum = splat(0);
  for_each_vector(values.size(), [&](auto at) HWY_ATTR {
    const Vector difference = hn::Sub(at.load(values.data()), at.load(targets));
    sum = hn::MulAdd(difference, difference, sum);
  });
  return sum_of(sum);
}

void scaled_difference(std::span<float> values, const float* targets, float factor) {
  float* row = values.data();
  for_each_vector(values.size(), [&](auto at) HWY_ATTR {
    at.store(hn::Mul(hn::Sub(at.load(row), at.load(targets)), splat(factor)), row);
  });
}

}  // namespace headrace::models::HWY_NAMESPACE
