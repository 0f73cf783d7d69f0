// What the layers of one rank share: threads, kernels and scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/result.hpp"
#include "base/thread_pool.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"
#include "tensor/buffer.hpp"
#include "tensor/host_memory.hpp"

namespace headrace::models::cpu {

// Memory that only grows, so that a step like the last one allocates none.
class Scratch {
 public:
  // What it held is lost if it has to grow.
  Result<float*> reserve(std::int64_t floats) {
    const std::size_t bytes = static_cast<std::size_t>(floats) * sizeof(float);
    if (bytes > buffer_.size()) {
      buffer_ = {};
      buffer_ = TRY(HostMemory().allocate(bytes));
    }
    return buffer_.as<float>().data();
  }

  Result<Matrix> reserve(std::int64_t rows, std::int64_t columns) {
    float* data = TRY(reserve(rows * padded_stride(columns)));
    return Matrix::padded(data, rows, columns);
  }

 private:
  Buffer buffer_;
};

// The rows of a band: a tile so small that it stays in the first-level cache.
constexpr std::int64_t band_rows(std::int64_t columns) {
  constexpr std::int64_t band_floats = 4096;
  return divide_rounding_up(band_floats, columns);
}

// No two tasks write one value, and a kernel computes a value alike in any band or strip. So
// neither timing nor the number of threads changes a bit.
class Workspace {
 public:
  explicit Workspace(int threads, const PairKernels* pair_kernels = nullptr)
      : pairs(pair_kernels), pool_(threads) {}

  [[nodiscard]] int threads() const { return pool_.size(); }

  // Calls body(task, thread).
  template <typename Body>
  void for_tasks(std::int64_t tasks, const Body& body) {
    pool_.run(tasks, std::cref(body));  // A std::function holds a reference without allocating.
  }

  // Calls body(tile) for bands of whole rows.
  template <typename Body>
  void for_bands(ConstMatrix matrix, const Body& body) {
    const std::int64_t rows = band_rows(matrix.columns);
    for_tasks(divide_rounding_up(matrix.rows, rows), [&](std::int64_t band, int /*thread*/) {
      body(Tile{band * rows, std::min(rows, matrix.rows - band * rows), 0, matrix.columns});
    });
  }

  // Calls body(tile) for one strip of whole columns a thread, for sums over rows.
  template <typename Body>
  void for_strips(ConstMatrix matrix, const Body& body) {
    const std::int64_t share = divide_rounding_up<std::int64_t>(matrix.columns, threads());
    const std::int64_t columns = round_up(share, 4 * line_floats);
    for_tasks(divide_rounding_up(matrix.columns, columns), [&](std::int64_t strip, int /*thread*/) {
      body(Tile{0, matrix.rows, strip * columns,
                std::min(columns, matrix.columns - strip * columns)});
    });
  }

  const SimdKernels& simd = best_kernels();
  const PairKernels* pairs;  // With them, products are in bf16.
  Scratch for_kernel;        // Kept through one call of a kernel.

 private:
  ThreadPool pool_;
};

}  // namespace headrace::models::cpu
