// Writes to rows that token ids choose.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

__global__ void scatter_kernel(const Rows values, const Indices places, const Rows target) {
  const std::int64_t row = team_row();
  const std::int64_t place = row < values.rows ? places[row] : -1;
  for_columns(place >= 0 && place < target.rows ? values.columns : 0, [&](std::int64_t column) {
    store(load(values, row, column), target, place, column);
  });
}

__global__ void clear_rows_kernel(const Rows rows, const Indices ids, std::int64_t id) {
  const std::int64_t row = team_row();
  for_columns(row < rows.rows && ids[row] == id ? rows.columns : 0,
              [&](std::int64_t column) { store(Pack{}, rows, row, column); });
}

}  // namespace

cudaError_t scatter(const Rows& values, const Indices& places, const Rows& target,
                    cudaStream_t stream) {
  const auto [grid, block] = single_packs(values);
  return cuda::launch(scatter_kernel, grid, block, stream, values, places, target);
}

cudaError_t clear_rows_with_id(const Rows& rows, const Indices& ids, std::int64_t id,
                               cudaStream_t stream) {
  const auto [grid, block] = single_packs(rows);
  return cuda::launch(clear_rows_kernel, grid, block, stream, rows, ids, id);
}

}  // namespace headrace::models::gpu
