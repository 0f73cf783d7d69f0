// The GPU device's kernels, each one pass over memory. They give the same bits as the CPU's loops.
// Every pointer is to device memory.
#pragma once

#include <cuda_runtime_api.h>

#include "device/formulas.hpp"
#include "tensor/indices.hpp"
#include "tensor/strides.hpp"

namespace headrace::cuda::kernels {

// Floating elements of any width.
struct Elements {
  void* data = nullptr;
  DType dtype = DType::f32;
};

struct Update {
  float* weights = nullptr;
  const float* gradient = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  Elements narrow;  // Null, or of 16 bits.
};

// An exact sum: ExactSum's digits, and then how many of its terms were infinite and how many NaN.
constexpr int sum_digits = 68;
constexpr int infinities_slot = sum_digits;
constexpr int nans_slot = sum_digits + 1;
constexpr int sum_slots = sum_digits + 2;

struct Table {
  float* data = nullptr;
  std::int64_t height = 0;
  std::int64_t width = 0;
};

// One row to add to a table. Those for one position are neighbours, in the order of adding.
struct RowMove {
  std::int64_t position = 0;
  std::int64_t row = 0;
  std::int64_t repeats = 0;  // In the first of them, how many they are. Otherwise 0.
};

// Sorting them compares every pair, which is quick for no more than this.
constexpr std::int64_t most_row_moves = 8192;

cudaError_t convert(cudaStream_t stream, Elements target, Elements source, std::int64_t count);
cudaError_t add(cudaStream_t stream, Elements target, Elements addend, std::int64_t count);
cudaError_t sum(cudaStream_t stream, float* target, const float* const* terms, int term_count,
                std::int64_t count);
cudaError_t scale(cudaStream_t stream, float* gradient, GradientScale scale, std::int64_t count);
cudaError_t sgd(cudaStream_t stream, const Update& update, const SgdStep& step, std::int64_t count);
cudaError_t adam(cudaStream_t stream, const Update& update, const AdamStep& step,
                 std::int64_t count);

cudaError_t add_squares(cudaStream_t stream, unsigned long long* slots, const float* values,
                        std::int64_t count);

// `moves` is room for one a row.
cudaError_t add_rows(cudaStream_t stream, Table table, Indices indices, Elements rows,
                     std::int64_t count, RowMove* moves);
cudaError_t find_outside(cudaStream_t stream, std::int64_t* found, Indices indices,
                         std::int64_t count, IndexRange range);
cudaError_t copy_ranges(cudaStream_t stream, float* target, const float* source,
                        const CopyRange* ranges, std::int64_t range_count);
cudaError_t gather(cudaStream_t stream, void* target, const void* source, const Strides& strides,
                   std::int64_t bytes);

}  // namespace headrace::cuda::kernels
