// Copies, look-ups, biases, scales, GELU, dropout and residual sums, all in one pass over memory.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

__global__ void store_keys_kernel(const KeyBatch batch, std::uint64_t* destination) {
  if (static_cast<int>(threadIdx.x) < batch.count) {
    destination[threadIdx.x] = batch.keys[threadIdx.x];
  }
}

// GELU's tanh form equals x * sigmoid(z), where z = x * (linear + cubic * x^2). Gives the slopes.
__device__ __forceinline__ Pack gelu(Pack& values) {
  constexpr float linear = 1.5957691216057308F;  // 2 * sqrt(2 / pi)
  constexpr float cubic = linear * 0.044715F;
  Pack slopes;
  for_pack([&](int index) {
    const float x = values.at[index];
    const Sigmoid sigmoid = sigmoid_of(x * (linear + cubic * x * x));
    values.at[index] = x * sigmoid.value;
    slopes.at[index] = sigmoid.value + x * (linear + 3 * cubic * x * x) * sigmoid.slope;
  });
  return slopes;
}

__device__ __forceinline__ void apply_fused(const Pointwise& fused, const PointwiseJob& job,
                                            std::int64_t row, std::int64_t column, Pack& values) {
  if (fused.kind == Pointwise::Kind::gelu) {
    const Pack slopes = gelu(values);
    if (fused.slopes.data != nullptr) {
      store(slopes, fused.slopes, row, column);
    }
  } else if (fused.kind == Pointwise::Kind::multiply_by_slopes) {
    const Pack slopes = load(fused.slopes, row, column);
    for_pack([&](int index) { values.at[index] *= slopes.at[index]; });
  } else if (fused.kind == Pointwise::Kind::scale) {
    for_pack([&](int index) { values.at[index] *= fused.factor; });
  } else {
    const Samples::Place place = job.samples.place_of(row);
    const std::uint64_t sample_key = mix(job.random_keys[place.sample], fused.salt);
    const auto position = static_cast<std::uint64_t>(place.position);
    drop(values, column, mix(sample_key, position), fused.probability);
  }
}

// Its exponent and fraction, in a float's places, are 2^112 times too small.
__device__ __forceinline__ float from_f16(std::uint32_t bits) {
  constexpr std::uint32_t infinity = 0x7c00U;
  const std::uint32_t moved = (bits & 0x8000U) << 16U | (bits & 0x7fffU) << 13U;
  return (bits & infinity) == infinity ? std::bit_cast<float>(moved | 0x7f800000U)
                                       : std::bit_cast<float>(moved) * 0x1p112F;
}

__device__ __forceinline__ Pack load_source(const Rows& source, std::int64_t row,
                                            std::int64_t column) {
  if (source.dtype != DType::f16) {
    return load(source, row, column);
  }
  const auto* halves = static_cast<const std::uint16_t*>(source.at(row, column));
  Pack pack;
  for_pack([&](int index) {
    pack.at[index] = column + index < source.columns ? from_f16(halves[index]) : 0;
  });
  return pack;
}

__global__ void pointwise_kernel(const PointwiseJob job) {
  const std::int64_t row = team_row();
  if (row >= job.result.rows) {
    return;
  }
  const bool looks_up = job.source_rows.data != nullptr;
  const std::int64_t source_row = looks_up ? job.source_rows[row] : row;
  const bool has_source = source_row >= 0 && source_row < job.source.rows;
  const std::int64_t table_row =
      job.table.rows > 1 ? smaller(job.samples.place_of(row).position, job.table.rows - 1) : 0;
  for_columns(job.result.columns, [&](std::int64_t column) {
    Pack values = has_source ? load_source(job.source, source_row, column) : Pack{};
    if (job.table.data != nullptr) {
      add(load(job.table, table_row, column), values);
    }
    static_assert(PointwiseJob::most_fused == 2);
    if (job.fused_count > 0) {
      apply_fused(job.fused[0], job, row, column, values);
    }
    if (job.fused_count > 1) {
      apply_fused(job.fused[1], job, row, column, values);
    }
    if (job.addend.data != nullptr) {
      add(load(job.addend, row, column), values);
    }
    store(values, job.result, row, column);
  });
}

}  // namespace

cudaError_t store_keys(const KeyBatch& batch, std::uint64_t* destination, cudaStream_t stream) {
  return cuda::launch(store_keys_kernel, dim3(1), dim3(KeyBatch::capacity), stream, batch,
                      destination);
}

cudaError_t pointwise(const PointwiseJob& job, cudaStream_t stream) {
  const auto [grid, block] = single_packs(job.result);
  return cuda::launch(pointwise_kernel, grid, block, stream, job);
}

}  // namespace headrace::models::gpu
