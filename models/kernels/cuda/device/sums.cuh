// Sums down columns, for the gradients of biases, norms and positions.
#pragma once

#include "models/kernels/cuda/device/norm.cuh"

namespace headrace::models::gpu {
namespace {

// Among all of the job's terms, or -1 if the result's row has no such term.
__device__ __forceinline__ std::int64_t find_term(const SumJob& job, std::int64_t row,
                                                  std::int64_t index) {
  const bool is_by_position = job.samples.count > 0;
  const std::int64_t term =
      is_by_position ? job.samples.first_token(index) + row : row * job.count + index;
  const std::int64_t end = is_by_position ? job.samples.first_token(index + 1) : job.terms();
  return term < end ? term : -1;
}

__device__ __forceinline__ Pack load_term(const SumJob& job, std::int64_t term,
                                          std::int64_t column) {
  if (job.norm.input.data == nullptr) {
    return load(job.values, term, column);
  }
  NormGroup group(job.norm, term);
  group.read_moments();
  Pack values = load(group.in(job.values), 0, column);
  const Pack normalized = group.normalized(column);
  for_pack([&](int index) { values.at[index] *= normalized.at[index]; });
  return values;
}

// A block makes part of one row of the result. Its teams share out the rows, and the first team
// then adds up theirs in order.
__global__ void sum_rows_kernel(const SumJob job) {
  __shared__ Pack parts[block_threads];
  const std::int64_t row = blockIdx.x;
  const std::int64_t offset = std::int64_t{threadIdx.x} * pack_size;
  // All threads of the block loop equally often.
  for (std::int64_t column = first_column(); column - offset < job.result.columns;
       column += column_step()) {
    Pack sum{};
    for (std::int64_t index = threadIdx.y; index < job.count; index += blockDim.y) {
      if (const std::int64_t term = find_term(job, row, index); term >= 0) {
        add(load_term(job, term, column), sum);
      }
    }
    parts[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0) {
      for (unsigned team = 1; team < blockDim.y; ++team) {
        add(parts[team * blockDim.x + threadIdx.x], sum);
      }
      if (job.adds_to_result) {
        add(load(job.result, row, column), sum);
      }
      store(sum, job.result, row, column);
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
