#include "device/cpu/kernels.hpp"

#include <array>

// The loader picks among clones before ThreadSanitizer has started, which that cannot survive.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

namespace headrace::cpu {

FOR_EACH_VECTOR_WIDTH
void add(float* target, const float* addend, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    target[index] += addend[index];
  }
}

FOR_EACH_VECTOR_WIDTH
void scale(float* gradient, GradientScale scale, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    gradient[index] = scale.applied_to(gradient[index]);
  }
}

FOR_EACH_VECTOR_WIDTH
double sum_squares(const float* values, std::int64_t count) {
  constexpr std::int64_t line_floats = 16;
  // In double, where the square of a finite float cannot overflow.
  std::array<double, norm_lanes> partial{};
  std::int64_t index = 0;
  for (; index + norm_lanes <= count; index += norm_lanes) {
    // Memory would otherwise stand idle while each block's lanes are added up.
    for (std::int64_t lane = 0; lane < norm_lanes; lane += line_floats) {
      __builtin_prefetch(values + index + lane + 2 * norm_block);
    }
    for (std::int64_t lane = 0; lane < norm_lanes; ++lane) {
      const double value = values[index + lane];
      partial[lane] += value * value;
    }
  }
  double sum = 0;
  for (; index < count; ++index) {
    const double value = values[index];
    sum += value * value;
  }
  for (const double lane : partial) {
    sum += lane;
  }
  return sum;
}

FOR_EACH_VECTOR_WIDTH
void sgd(float* __restrict weights, const float* gradient, const SgdStep& step,
         std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    weights[index] = step.plain(weights[index], gradient[index]);
  }
}

FOR_EACH_VECTOR_WIDTH
void sgd_with_momentum(float* __restrict weights, const float* gradient, float* __restrict velocity,
                       const SgdStep& step, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    weights[index] = step.with_momentum(weights[index], gradient[index], velocity[index]);
  }
}

FOR_EACH_VECTOR_WIDTH
void adam(float* __restrict weights, const float* gradient, float* __restrict first_moment,
          float* __restrict second_moment, const AdamStep& step, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    weights[index] =
        step.apply(weights[index], gradient[index], first_moment[index], second_moment[index]);
  }
}

const char* instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    return "AVX-512";
  }
  return __builtin_cpu_supports("avx2") ? "AVX2" : "SSE2";
#else
  return "baseline";
#endif
}

}  // namespace headrace::cpu
