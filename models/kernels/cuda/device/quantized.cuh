// Quantized weights back to floats, for cuBLAS to multiply.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

struct Nf4Levels {
  float at[nf4_level_count];
};

__global__ void expand_int8_kernel(const QuantizedRows from, const Rows to) {
  const std::int64_t row = team_row();
  for_columns(row < to.rows ? to.columns : 0, [&](std::int64_t column) {
    const std::int64_t first = from.first + row * from.stride + column;
    const float scale = from.scales[first / from.stride];
    Pack values;
    for_pack([&](int index) {
      const std::uint8_t code = column + index < to.columns ? from.codes[first + index] : 0;
      values.at[index] = static_cast<float>(static_cast<std::int8_t>(code)) * scale;
    });
    store(values, to, row, column);
  });
}

// A warp's threads look up different levels, which only shared memory serves at once.
__global__ void expand_nf4_kernel(const QuantizedRows from, const Rows to, const Nf4Levels given) {
  __shared__ float levels[nf4_level_count];
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    unrolled<nf4_level_count>([&](int level) { levels[level] = given.at[level]; });
  }
  __syncthreads();
  const std::int64_t row = team_row();
  for_columns(row < to.rows ? to.columns : 0, [&](std::int64_t column) {
    const std::int64_t first = from.first + row * from.stride + column;
    Pack values;
    for_pack([&](int index) {
      const std::int64_t place = column + index < to.columns ? first + index : first;
      values.at[index] = levels[from.nf4_code(place)] * from.scales[place / nf4_block];
    });
    store(values, to, row, column);
  });
}

}  // namespace

cudaError_t expand(const QuantizedRows& from, const Rows& to, cudaStream_t stream) {
  const auto [grid, block] = single_packs(to);
  if (from.format == Quantization::int8) {
    return cuda::launch(expand_int8_kernel, grid, block, stream, from, to);
  }
  return cuda::launch(expand_nf4_kernel, grid, block, stream, from, to,
                      std::bit_cast<Nf4Levels>(nf4_levels));
}

}  // namespace headrace::models::gpu
