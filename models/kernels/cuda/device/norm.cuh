// Layer norm. A team reads its row several times, all but the first from the cache.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

// Zeros beyond the row's end.
__device__ __forceinline__ Pack load_normalized(const Rows& input, std::int64_t row,
                                                std::int64_t column, float mean, float factor) {
  Pack values = load(input, row, column, mean);
  for_pack([&](int index) { values.at[index] = (values.at[index] - mean) * factor; });
  return values;
}

__global__ void norm_forward_kernel(const NormJob job, const Rows bias, float epsilon,
                                    const Rows output) {
  const std::int64_t row = team_row();
  const std::int64_t columns = row < output.rows ? output.columns : 0;
  const auto width = static_cast<float>(output.columns);

  float sum = 0;
  for_columns(columns, [&](std::int64_t column) {
    const Pack values = load(job.input, row, column);
    for_pack([&](int index) { sum += values.at[index]; });
  });
  const float mean = team_sum(sum) / width;

  // A second pass, because the mean of the squares cancels badly when the mean is large.
  float squares = 0;
  for_columns(columns, [&](std::int64_t column) {
    const Pack centered = load_normalized(job.input, row, column, mean, 1);
    for_pack([&](int index) { squares += centered.at[index] * centered.at[index]; });
  });
  const float inverse_deviation = 1 / sqrtf(team_sum(squares) / width + epsilon);
  if (columns > 0 && threadIdx.x == 0) {
    element(job.moments, row, 0) = mean;
    element(job.moments, row, 1) = inverse_deviation;
  }

  for_columns(columns, [&](std::int64_t column) {
    const Pack normalized = load_normalized(job.input, row, column, mean, inverse_deviation);
    const Pack weight = load(job.weight, 0, column);
    Pack values = load(bias, 0, column);
    for_pack([&](int index) { values.at[index] += normalized.at[index] * weight.at[index]; });
    store(values, output, row, column);
  });
}

__global__ void norm_backward_kernel(const NormJob job, const Rows output_gradient,
                                     const Rows addend, const Rows input_gradient) {
  const std::int64_t row = team_row();
  const std::int64_t columns = row < job.input.rows ? job.input.columns : 0;
  const float mean = columns > 0 ? element(job.moments, row, 0) : 0;
  const float inverse_deviation = columns > 0 ? element(job.moments, row, 1) : 0;
  const auto weighted_gradient = [&](std::int64_t column) {
    Pack gradient = load(output_gradient, row, column);
    const Pack weight = load(job.weight, 0, column);
    for_pack([&](int index) { gradient.at[index] *= weight.at[index]; });
    return gradient;
  };

  // The gradient loses its parts along the constant row and along the normalized one.
  float along_constant = 0;
  float along_row = 0;
  for_columns(columns, [&](std::int64_t column) {
    const Pack gradient = weighted_gradient(column);
    const Pack normalized = load_normalized(job.input, row, column, mean, inverse_deviation);
    for_pack([&](int index) {
      along_constant += gradient.at[index];
      along_row += gradient.at[index] * normalized.at[index];
    });
  });
  along_constant = team_sum(along_constant) / static_cast<float>(job.input.columns);
  along_row = team_sum(along_row) / static_cast<float>(job.input.columns);

  for_columns(columns, [&](std::int64_t column) {
    Pack gradient = weighted_gradient(column);
    const Pack normalized = load_normalized(job.input, row, column, mean, inverse_deviation);
    for_pack([&](int index) {
      const float rest = gradient.at[index] - along_constant - normalized.at[index] * along_row;
      gradient.at[index] = rest * inverse_deviation;
    });
    if (addend.data != nullptr) {
      add(load(addend, row, column), gradient);
    }
    store(gradient, input_gradient, row, column);
  });
}

}  // namespace

cudaError_t norm_forward(const NormJob& job, const Rows& bias, float epsilon, const Rows& output,
                         cudaStream_t stream) {
  const auto [grid, block] = whole_rows(job.input);
  return cuda::launch(norm_forward_kernel, grid, block, stream, job, bias, epsilon, output);
}

cudaError_t norm_backward(const NormJob& job, const Rows& output_gradient, const Rows& addend,
                          const Rows& input_gradient, cudaStream_t stream) {
  const auto [grid, block] = whole_rows(job.input);
  return cuda::launch(norm_backward_kernel, grid, block, stream, job, output_gradient, addend,
                      input_gradient);
}

}  // namespace headrace::models::gpu
