// The sizes that decide how much memory the CUDA kernels take. A forecast needs them where there is
// no CUDA.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/sizes.hpp"
#include "tensor/dtype.hpp"

namespace headrace::models::gpu {

// Tensor cores run at full speed only on matrices whose stored rows are multiples of this.
constexpr std::int64_t tensor_core_columns = 8;

// Whole 128-byte lines, which makes GPT-2's 50,257 logits 50,304 in bf16.
constexpr std::int64_t aligned_stride(std::int64_t columns, DType dtype) {
  constexpr std::size_t line_bytes = 128;
  return round_up(columns, static_cast<std::int64_t>(line_bytes / size_of(dtype)));
}

// What cuBLAS asks for on Hopper.
constexpr std::size_t blas_workspace_bytes = std::size_t{32} << 20U;

// Of a weight that is widened a piece at a time.
constexpr std::int64_t widened_elements = std::int64_t{1} << 22U;

// Whether attention in bf16 has fused kernels for heads so wide.
constexpr bool fuses_heads(std::int64_t width) {
  return width <= 128 && width % tensor_core_columns == 0;
}

// For attention in blocks. Smaller ones would skip more scores, but take more launches and more
// passes over the keys' and values' gradients.
constexpr std::int64_t block_queries = 256;

// Scratch grows by half at least, or shapes that creep up would leave many buffers behind.
constexpr std::size_t grown_size(std::size_t size, std::size_t wanted) {
  return std::max(wanted, size + size / 2);
}

}  // namespace headrace::models::gpu
