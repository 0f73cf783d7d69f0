// Cross-entropy and squared error. The forward reads the predictions once, and the backward turns
// them into their gradient in place.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

// Negative for a row that does not count.
__device__ __forceinline__ std::int64_t class_of(const LossJob& job, std::int64_t row) {
  if (row >= job.predictions.rows) {
    return -1;
  }
  const bool has_places = job.places.data != nullptr;
  const std::int64_t place = has_places ? job.places[row] : row;
  if (has_places && (place < 0 || place >= job.place_count)) {
    return -1;
  }
  const std::int64_t target = job.classes[place];
  return target < job.predictions.columns ? target : -1;
}

__global__ void cross_entropy_kernel(const LossJob job, LossSum* losses) {
  const std::int64_t row = team_row();
  const std::int64_t target = class_of(job, row);
  const Rows& logits = job.predictions;
  const float log_sum =
      log_sum_exp(logits.some_columns(0, target < 0 ? 0 : logits.columns), row, 1);
  if (row >= logits.rows || threadIdx.x != 0) {
    return;
  }
  LossSum loss;
  if (target >= 0) {
    element(job.log_sums, row, 0) = log_sum;
    loss = {double{log_sum} - load_one(logits.at(row, target), logits.dtype, 0), 1};
  }
  losses[row] = loss;
}

__global__ void cross_entropy_gradient_kernel(const LossJob job, float factor) {
  const std::int64_t row = team_row();
  if (row >= job.predictions.rows) {
    return;
  }
  const std::int64_t target = class_of(job, row);
  for_columns(job.predictions.columns, [&](std::int64_t column) {
    Pack values{};
    if (target >= 0) {
      const float log_sum = element(job.log_sums, row, 0);
      values = load(job.predictions, row, column);
      for_pack([&](int index) {
        const float share = quick_exp(values.at[index] - log_sum);
        values.at[index] = factor * (column + index == target ? share - 1 : share);
      });
    }
    store(values, job.predictions, row, column);
  });
}

__device__ __forceinline__ Pack load_errors(const LossJob& job, std::int64_t row,
                                            std::int64_t column) {
  Pack errors = load(job.predictions, row, column);
  const Pack targets = load(job.values, row, column);
  for_pack([&](int index) { errors.at[index] -= targets.at[index]; });
  return errors;
}

__global__ void squared_error_kernel(const LossJob job, LossSum* losses) {
  const std::int64_t row = team_row();
  const std::int64_t columns = row < job.predictions.rows ? job.predictions.columns : 0;
  float sum = 0;
  for_columns(columns, [&](std::int64_t column) {
    const Pack errors = load_errors(job, row, column);
    for_pack([&](int index) { sum += errors.at[index] * errors.at[index]; });
  });
  sum = team_sum(sum);
  if (columns > 0 && threadIdx.x == 0) {
    losses[row] = {sum, static_cast<double>(columns)};
  }
}

__global__ void squared_error_gradient_kernel(const LossJob job, float factor) {
  const std::int64_t row = team_row();
  for_columns(row < job.predictions.rows ? job.predictions.columns : 0, [&](std::int64_t column) {
    Pack errors = load_errors(job, row, column);
    for_pack([&](int index) { errors.at[index] *= 2 * factor; });
    store(errors, job.predictions, row, column);
  });
}

// One block, which adds in double precision and in an order that depends only on the count.
__global__ void total_loss_kernel(const LossSum* losses, std::int64_t count, LossSum* total,
                                  bool adds_to_total) {
  __shared__ double sums[block_threads];
  __shared__ double weights[block_threads];
  LossSum own;
  for (std::int64_t row = threadIdx.x; row < count; row += block_threads) {
    own.sum += losses[row].sum;
    own.weight += losses[row].weight;
  }
  for (unsigned half = block_threads / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) {
      sums[threadIdx.x] = own.sum;
      weights[threadIdx.x] = own.weight;
    }
    __syncthreads();
    if (threadIdx.x < half) {
      own.sum += sums[threadIdx.x + half];
      own.weight += weights[threadIdx.x + half];
    }
  }
  if (threadIdx.x == 0) {
    const LossSum before = adds_to_total ? *total : LossSum();
    *total = {before.sum + own.sum, before.weight + own.weight};
  }
}

}  // namespace

cudaError_t total_loss(const LossSum* losses, std::int64_t count, LossSum* total,
                       bool adds_to_total, cudaStream_t stream) {
  return cuda::launch(total_loss_kernel, dim3(1), dim3(block_threads), stream, losses, count, total,
                      adds_to_total);
}

cudaError_t loss_of_rows(const LossJob& job, LossSum* losses, cudaStream_t stream) {
  const auto kernel = job.classes.data != nullptr ? cross_entropy_kernel : squared_error_kernel;
  const auto [grid, block] = whole_rows(job.predictions);
  return cuda::launch(kernel, grid, block, stream, job, losses);
}

cudaError_t loss_gradient(const LossJob& job, float factor, cudaStream_t stream) {
  const auto kernel =
      job.classes.data != nullptr ? cross_entropy_gradient_kernel : squared_error_gradient_kernel;
  const auto [grid, block] = whole_rows(job.predictions);
  return cuda::launch(kernel, grid, block, stream, job, factor);
}

}  // namespace headrace::models::gpu
