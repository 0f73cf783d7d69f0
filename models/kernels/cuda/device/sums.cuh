// Sums down columns, for the gradients of biases, layer norms and positions.
#pragma once

#include "models/kernels/cuda/device/norm.cuh"

namespace headrace::models::gpu {
namespace {

__device__ __forceinline__ Pack load_term(const SumJob& job, std::int64_t row,
                                          std::int64_t column) {
  Pack term = load(job.values, row, column);
  if (job.moments.data != nullptr) {
    const Pack normalized = load_normalized(
        job.norm_input, row, column, element(job.moments, row, 0), element(job.moments, row, 1));
    for_pack([&](int index) { term.at[index] *= normalized.at[index]; });
  }
  return term;
}

// A block makes part of one row of the result. Its teams share out the rows, and the first team
// then adds up theirs in order.
__global__ void sum_rows_kernel(const SumJob job) {
  __shared__ Pack parts[block_threads];
  const std::int64_t group = blockIdx.x;
  const std::int64_t offset = std::int64_t{threadIdx.x} * pack_size;
  // All threads of the block loop equally often.
  for (std::int64_t column = first_column(); column - offset < job.result.columns;
       column += column_step()) {
    Pack sum{};
    for (std::int64_t term = threadIdx.y; term < job.count; term += blockDim.y) {
      const std::int64_t row = group * job.group_step + term * job.row_step;
      if (row < job.values.rows) {
        add(load_term(job, row, column), sum);
      }
    }
    parts[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0) {
      for (unsigned team = 1; team < blockDim.y; ++team) {
        add(parts[team * blockDim.x + threadIdx.x], sum);
      }
      if (job.adds_to_result) {
        add(load(job.result, group, column), sum);
      }
      store(sum, job.result, group, column);
    }
    __syncthreads();
  }
}

constexpr unsigned rows_a_team = 8;

}  // namespace

std::int64_t rows_to_sum_at_once(std::int64_t columns) {
  return std::int64_t{rows_a_team} * single_packs({.columns = columns}).block.y;
}

cudaError_t sum_rows(const SumJob& job, cudaStream_t stream) {
  auto [grid, block] = single_packs(job.result);
  grid.x = static_cast<unsigned>(job.result.rows);
  block.y = team_size(blocks_for(job.count, rows_a_team), block.y);
  return cuda::launch(sum_rows_kernel, grid, block, stream, job);
}

}  // namespace headrace::models::gpu
