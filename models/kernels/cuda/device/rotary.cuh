// Rotary positions. A team takes one head of one token.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

__global__ void rotate_kernel(const RotaryJob job) {
  const std::int64_t heads = job.heads();
  const std::int64_t token = team_row() / heads;
  if (token >= job.input.rows) {
    return;
  }
  const auto position =
      static_cast<float>(job.first_position + job.samples.place_of(token).position);
  const std::int64_t start = team_row() % heads * 2 * job.pairs;
  const auto half = [&](const Rows& rows, int which) {
    return rows.some_columns(start + which * job.pairs, job.pairs);
  };
  for_columns(job.pairs, [&](std::int64_t column) {
    Pack firsts = load(half(job.input, 0), token, column);
    Pack seconds = load(half(job.input, 1), token, column);
    for_pack([&](int index) {
      float sine;
      float cosine;
      sincosf(position * job.frequencies[column + index], &sine, &cosine);
      const float first = job.scale * firsts.at[index];
      const float second = job.scale * seconds.at[index];
      firsts.at[index] = first * cosine - second * sine;
      seconds.at[index] = first * sine + second * cosine;
    });
    store(firsts, half(job.output, 0), token, column);
    store(seconds, half(job.output, 1), token, column);
  });
}

}  // namespace

cudaError_t rotate(const RotaryJob& job, cudaStream_t stream) {
  static_assert(RotaryJob::most_pairs % pack_size == 0);
  const auto [grid, block] =
      single_packs({.rows = job.input.rows * job.heads(), .columns = job.pairs});
  return cuda::launch(rotate_kernel, grid, block, stream, job);
}

}  // namespace headrace::models::gpu
