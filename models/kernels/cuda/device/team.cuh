// How threads are laid over a matrix. A block's x runs along a row and its y down the rows, and the
// threads of one y are that row's team.
#pragma once

#include <cfloat>
#include <cmath>

#include "base/sizes.hpp"
#include "models/kernels/cuda/device/pack.cuh"

namespace headrace::models::gpu {

constexpr unsigned block_threads = 256;
constexpr unsigned warp_threads = 32;

struct Geometry {
  dim3 grid;
  dim3 block;
};

// The smallest power of two that is at least `wanted`, up to `most`.
inline unsigned team_size(std::int64_t wanted, unsigned most) {
  return wanted >= most ? most : std::bit_ceil(static_cast<unsigned>(wanted));
}

inline unsigned blocks_for(std::int64_t count, unsigned each) {
  return static_cast<unsigned>(divide_rounding_up<std::int64_t>(count, each));
}

// One team a row, for kernels that sum along it. A warp takes rows of up to 1,024 values.
inline Geometry whole_rows(const Rows& matrix) {
  constexpr unsigned packs_a_thread = 4;
  const unsigned team =
      team_size(blocks_for(matrix.columns, packs_a_thread * pack_size), block_threads);
  return {dim3(blocks_for(matrix.rows, block_threads / team)), dim3(team, block_threads / team)};
}

// One thread a pack: the grid's y gives a wide row several teams.
inline Geometry single_packs(const Rows& matrix) {
  constexpr unsigned most_teams = 65535;
  const unsigned team = team_size(blocks_for(matrix.columns, pack_size), warp_threads);
  const unsigned teams = blocks_for(matrix.columns, team * pack_size);
  return {
      dim3(blocks_for(matrix.rows, block_threads / team), teams < most_teams ? teams : most_teams),
      dim3(team, block_threads / team)};
}

// It may lie beyond the matrix. Such a team must still take part in `across_team`.
__device__ __forceinline__ std::int64_t team_row() {
  return std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
}

__device__ __forceinline__ std::int64_t first_column() {
  return (std::int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * pack_size;
}

__device__ __forceinline__ std::int64_t column_step() {
  return std::int64_t{gridDim.y} * blockDim.x * pack_size;
}

// Calls body(column) for this thread's packs among a row's first `columns`.
template <typename Body>
__device__ __forceinline__ void for_columns(std::int64_t columns, const Body& body) {
  for (std::int64_t column = first_column(); column < columns; column += column_step()) {
    body(column);
  }
}

struct Plus {
  __device__ float operator()(float left, float right) const { return left + right; }
};
struct Larger {
  __device__ float operator()(float left, float right) const { return fmaxf(left, right); }
};

// Gives every thread of a team the same total. The whole block must call it.
template <typename Combine>
__device__ __forceinline__ float across_team(float value, const Combine& combine) {
  const unsigned in_warp = blockDim.x < warp_threads ? blockDim.x : warp_threads;
  for (unsigned distance = in_warp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, static_cast<int>(distance)));
  }
  if (blockDim.x <= warp_threads) {
    return value;
  }
  __shared__ float of_warps[block_threads / warp_threads];
  const unsigned warps = blockDim.x / warp_threads;
  float* of_team = of_warps + threadIdx.y * warps;
  if (threadIdx.x % warp_threads == 0) {
    of_team[threadIdx.x / warp_threads] = value;
  }
  __syncthreads();
  value = of_team[0];
  for (unsigned warp = 1; warp < warps; ++warp) {
    value = combine(value, of_team[warp]);
  }
  __syncthreads();  // The next call writes the same array.
  return value;
}

__device__ __forceinline__ float team_sum(float value) { return across_team(value, Plus()); }

// The log of the sum of exp(scale * value) over a row, which is read once. `scale` is positive.
__device__ __forceinline__ float log_sum_exp(const Rows& matrix, std::int64_t row, float scale) {
  float largest = -FLT_MAX;
  float sum = 0;
  for_columns(matrix.columns, [&](std::int64_t column) {
    const Pack values = load(matrix, row, column, -INFINITY);
    const float before = largest;
    for_pack([&](int index) { largest = fmaxf(largest, scale * values.at[index]); });
    float part = 0;
    for_pack([&](int index) { part += quick_exp(scale * values.at[index] - largest); });
    sum = sum * quick_exp(before - largest) + part;
  });
  const float shift = across_team(largest, Larger());
  return shift + logf(team_sum(sum * quick_exp(largest - shift)));
}

}  // namespace headrace::models::gpu
