// Layer norm and RMS norm. A team reads its group several times, all but the first from the cache.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

// The columns of one token that are normalized together.
struct NormGroup {
  const NormJob& job;
  std::int64_t token;
  std::int64_t index;
  std::int64_t columns = token < job.input.rows ? job.weight.columns : 0;
  float mean = 0;
  float scale = 1;

  // `number` counts through the groups of all tokens.
  __device__ __forceinline__ NormGroup(const NormJob& whole, std::int64_t number)
      : job(whole), token(number / whole.groups), index(number % whole.groups) {}

  __device__ __forceinline__ bool is_centered() const { return job.means.data != nullptr; }

  // As a matrix of one row.
  __device__ __forceinline__ Rows in(const Rows& by_token) const {
    return by_token.some_rows(token, 1).some_columns(index * columns, columns);
  }

  __device__ __forceinline__ void read_moments() {
    if (columns > 0) {
      mean = is_centered() ? element(job.means, token, index) : 0;
      scale = element(job.scales, token, index);
    }
  }

  // Zeros beyond its end.
  __device__ __forceinline__ Pack normalized(std::int64_t column) const {
    Pack values = load(in(job.input), 0, column, mean);
    for_pack([&](int place) { values.at[place] = (values.at[place] - mean) * scale; });
    return values;
  }
};

__global__ void norm_forward_kernel(const NormJob job, const Rows bias, float epsilon,
                                    const Rows output) {
  NormGroup group(job, team_row());
  const auto width = static_cast<float>(job.weight.columns);

  if (group.is_centered()) {
    float sum = 0;
    for_columns(group.columns, [&](std::int64_t column) {
      const Pack values = load(group.in(job.input), 0, column);
      for_pack([&](int index) { sum += values.at[index]; });
    });
    group.mean = team_sum(sum) / width;
  }

  // A pass of its own, because the mean of the squares cancels badly when the mean is large.
  float squares = 0;
  for_columns(group.columns, [&](std::int64_t column) {
    const Pack centered = group.normalized(column);
    for_pack([&](int index) { squares += centered.at[index] * centered.at[index]; });
  });
  group.scale = 1 / sqrtf(team_sum(squares) / width + epsilon);
  if (group.columns > 0 && threadIdx.x == 0) {
    element(job.scales, group.token, group.index) = group.scale;
    if (group.is_centered()) {
      element(job.means, group.token, group.index) = group.mean;
    }
  }

  for_columns(group.columns, [&](std::int64_t column) {
    const Pack normalized = group.normalized(column);
    const Pack weight = load(job.weight, 0, column);
    Pack values = bias.data != nullptr ? load(bias, 0, column) : Pack{};
    for_pack([&](int index) { values.at[index] += normalized.at[index] * weight.at[index]; });
    store(values, group.in(output), 0, column);
  });
}

__global__ void norm_backward_kernel(const NormJob job, const Rows output_gradient,
                                     const Rows addend, const Rows input_gradient) {
  NormGroup group(job, team_row());
  group.read_moments();
  const auto width = static_cast<float>(job.weight.columns);
  const auto weighted_gradient = [&](std::int64_t column) {
    Pack gradient = load(group.in(output_gradient), 0, column);
    const Pack weight = load(job.weight, 0, column);
    for_pack([&](int index) { gradient.at[index] *= weight.at[index]; });
    return gradient;
  };

  // The gradient loses its part along the normalized row, and if centered along the constant one.
  float along_constant = 0;
  float along_row = 0;
  for_columns(group.columns, [&](std::int64_t column) {
    const Pack gradient = weighted_gradient(column);
    const Pack normalized = group.normalized(column);
    for_pack([&](int index) {
      along_constant += gradient.at[index];
      along_row += gradient.at[index] * normalized.at[index];
    });
  });
  along_constant = group.is_centered() ? team_sum(along_constant) / width : 0;
  along_row = team_sum(along_row) / width;

  for_columns(group.columns, [&](std::int64_t column) {
    Pack gradient = weighted_gradient(column);
    const Pack normalized = group.normalized(column);
    for_pack([&](int index) {
      const float rest = gradient.at[index] - along_constant - normalized.at[index] * along_row;
      gradient.at[index] = rest * group.scale;
    });
    if (addend.data != nullptr) {
      add(load(group.in(addend), 0, column), gradient);
    }
    store(gradient, group.in(input_gradient), 0, column);
  });
}

Geometry whole_groups(const NormJob& job) {
  return whole_rows({.rows = job.input.rows * job.groups, .columns = job.weight.columns});
}

}  // namespace

cudaError_t norm_forward(const NormJob& job, const Rows& bias, float epsilon, const Rows& output,
                         cudaStream_t stream) {
  const auto [grid, block] = whole_groups(job);
  return cuda::launch(norm_forward_kernel, grid, block, stream, job, bias, epsilon, output);
}

cudaError_t norm_backward(const NormJob& job, const Rows& output_gradient, const Rows& addend,
                          const Rows& input_gradient, cudaStream_t stream) {
  const auto [grid, block] = whole_groups(job);
  return cuda::launch(norm_backward_kernel, grid, block, stream, job, output_gradient, addend,
                      input_gradient);
}

}  // namespace headrace::models::gpu
