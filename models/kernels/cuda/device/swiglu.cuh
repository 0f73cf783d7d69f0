// SwiGLU: gate * sigmoid(gate) * up.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

__global__ void swiglu_kernel(const Gated inputs, const Rows output) {
  const std::int64_t row = team_row();
  for_columns(row < output.rows ? output.columns : 0, [&](std::int64_t column) {
    const Pack gate = load(inputs.gate, row, column);
    Pack values = load(inputs.up, row, column);
    for_pack(
        [&](int index) { values.at[index] *= gate.at[index] * sigmoid_of(gate.at[index]).value; });
    store(values, output, row, column);
  });
}

__global__ void swiglu_gradient_kernel(const Gated inputs, const Rows output_gradient,
                                       const Gated gradients) {
  const std::int64_t row = team_row();
  for_columns(row < inputs.gate.rows ? inputs.gate.columns : 0, [&](std::int64_t column) {
    const Pack gate = load(inputs.gate, row, column);
    const Pack up = load(inputs.up, row, column);
    Pack of_gate = load(output_gradient, row, column);
    Pack of_up = of_gate;
    for_pack([&](int index) {
      const float x = gate.at[index];
      const Sigmoid sigmoid = sigmoid_of(x);
      of_gate.at[index] *= up.at[index] * (sigmoid.value + x * sigmoid.slope);
      of_up.at[index] *= x * sigmoid.value;
    });
    if (gradients.gate.data != nullptr) {
      store(of_gate, gradients.gate, row, column);
    }
    if (gradients.up.data != nullptr) {
      store(of_up, gradients.up, row, column);
    }
  });
}

}  // namespace

cudaError_t swiglu(const Gated& inputs, const Rows& output, cudaStream_t stream) {
  const auto [grid, block] = single_packs(output);
  return cuda::launch(swiglu_kernel, grid, block, stream, inputs, output);
}

cudaError_t swiglu_gradient(const Gated& inputs, const Rows& output_gradient,
                            const Gated& gradients, cudaStream_t stream) {
  const auto [grid, block] = single_packs(inputs.gate);
  return cuda::launch(swiglu_gradient_kernel, grid, block, stream, inputs, output_gradient,
                      gradients);
}

}  // namespace headrace::models::gpu
