// Turns what must hold of a micro-batch's indices into numbers that must lie in a range.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

__device__ __forceinline__ std::int64_t own_index() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__global__ void sample_lengths_kernel(const Samples samples, std::int64_t* lengths) {
  if (const std::int64_t sample = own_index(); sample < samples.count) {
    const bool leaves_tokens_out =
        (sample == 0 && samples.offsets[0] != 0) ||
        (sample == samples.count - 1 && samples.offsets[samples.count] != samples.tokens);
    lengths[sample] =
        leaves_tokens_out ? -1 : samples.first_token(sample + 1) - samples.first_token(sample);
  }
}

__global__ void misplaced_labels_kernel(const LabelCheck check, std::int64_t* faults) {
  const std::int64_t token = own_index();
  if (token >= check.tokens) {
    return;
  }
  const bool is_listed =
      check.count > 0 && check.places[last_not_above(check.places, check.count, token)] == token;
  const bool falls = token + 1 < check.count && check.places[token] >= check.places[token + 1];
  faults[token] = falls || is_listed != (check.classes[token] != ignored_class) ? 1 : 0;
}

}  // namespace

cudaError_t sample_lengths(const Samples& samples, std::int64_t* lengths, cudaStream_t stream) {
  return cuda::launch(sample_lengths_kernel, dim3(blocks_for(samples.count, block_threads)),
                      dim3(block_threads), stream, samples, lengths);
}

cudaError_t misplaced_labels(const LabelCheck& check, std::int64_t* faults, cudaStream_t stream) {
  return cuda::launch(misplaced_labels_kernel, dim3(blocks_for(check.tokens, block_threads)),
                      dim3(block_threads), stream, check, faults);
}

}  // namespace headrace::models::gpu
