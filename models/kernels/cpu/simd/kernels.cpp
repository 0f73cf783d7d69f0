#include "models/kernels/cpu/simd/kernels.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "base/hash.hpp"

// Highway includes this file again for each instruction set, and with it the -inl.hpp files.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/kernels/cpu/simd/kernels.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();

// clang-format off
#include "models/kernels/cpu/simd/vector-inl.hpp"
#include "models/kernels/cpu/simd/pointwise-inl.hpp"
#include "models/kernels/cpu/simd/product-inl.hpp"
#include "models/kernels/cpu/simd/bf16-inl.hpp"
#include "models/kernels/cpu/simd/quantized-inl.hpp"
#include "models/kernels/cpu/simd/norm-inl.hpp"
#include "models/kernels/cpu/simd/rms_norm-inl.hpp"
#include "models/kernels/cpu/simd/rotary-inl.hpp"
#include "models/kernels/cpu/simd/swiglu-inl.hpp"
#include "models/kernels/cpu/simd/loss-inl.hpp"
#include "models/kernels/cpu/simd/attention-inl.hpp"
// clang-format on

namespace headrace::models::HWY_NAMESPACE {

const SimdKernels* table() {
  static const SimdKernels kernels{
#if HWY_TARGET == HWY_AVX3
      .instructions = "AVX-512",
      .pairs = &pair_kernels,
#else
      .instructions = hwy::TargetName(HWY_TARGET),
#endif
      .copy = copy,
      .transpose = transpose<float>,
      .widen = widen<BFloat16>,
      .widen_transposed = transpose<BFloat16>,
      .widen_half = widen<Float16>,
      .widen_half_transposed = transpose<Float16>,
      .expand = expand,
      .expand_transposed = expand_transposed,
      .scale = scale_by,
      .add = add,
      .multiply = multiply,
      .add_column_sums = add_column_sums,
      .multiply_block = multiply_block,
      .dot_products = dot_products<float>,
      .narrow_dot_products = dot_products<BFloat16>,
      .swiglu = swiglu,
      .swiglu_gradient = swiglu_gradient,
      .rotate = rotate,
      .gelu = gelu,
      .dropout = dropout,
      .norm_forward = norm_forward,
      .norm_input_gradient = norm_input_gradient,
      .norm_add_weight_gradient = norm_add_weight_gradient,
      .rms_forward = rms_forward,
      .rms_input_gradient = rms_input_gradient,
      .rms_add_weight_gradient = rms_add_weight_gradient,
      .log_sum_exp = log_sum_exp,
      .scaled_softmax = scaled_softmax,
      .squared_distance = squared_distance,
      .scaled_difference = scaled_difference,
      .attention_scratch = attention_scratch,
      .attention_forward = attention_forward,
      .attention_backward = attention_backward,
      .attend_once = attend_once,
  };
  return &kernels;
}

}  // namespace headrace::models::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::models {

HWY_EXPORT(table);

const SimdKernels& best_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::models
#endif
