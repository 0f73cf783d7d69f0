// Matrix products by cuBLAS, which sums in fp32 and never rounds a factor to TF32.
#pragma once

#include <memory>

#include "base/cuda/runtime.hpp"
#include "models/kernels/gpu_sizes.hpp"
#include "models/kernels/rows.hpp"
#include "tensor/buffer.hpp"

struct cublasContext;

namespace headrace::models::gpu {

// A matrix as it enters a product, or the first of a batch of them.
struct Factor {
  Rows stored;
  bool is_transposed = false;
  std::int64_t batch_stride = 0;  // In elements.

  [[nodiscard]] std::int64_t rows() const { return is_transposed ? stored.columns : stored.rows; }
  [[nodiscard]] std::int64_t columns() const { return transposed().rows(); }
  [[nodiscard]] Factor transposed() const { return {stored, !is_transposed, batch_stride}; }

  [[nodiscard]] Factor some_rows(std::int64_t first, std::int64_t count) const {
    return {is_transposed ? stored.some_columns(first, count) : stored.some_rows(first, count),
            is_transposed, batch_stride};
  }
  [[nodiscard]] Factor some_columns(std::int64_t first, std::int64_t count) const {
    return transposed().some_rows(first, count).transposed();
  }
};

enum class Into : bool { overwrite, add };

// The factors have one dtype. The result has that or f32, and is not transposed.
struct Product {
  Factor left;
  Factor right;
  Factor result;
  Into into = Into::overwrite;
  std::int64_t batch = 1;
};

class Multiplier {
 public:
  // Everything here needs the device to be the calling thread's.
  static Result<Multiplier> make(int device);

  Status use_stream(cudaStream_t stream);
  Status compute(const Product& product) const;

 private:
  struct Destroy {
    int device;
    void operator()(cublasContext* handle) const;
  };

  Multiplier(Buffer workspace, std::unique_ptr<cublasContext, Destroy> handle)
      : workspace_(std::move(workspace)), handle_(std::move(handle)) {}

  Status call(const Product& product) const;

  Buffer workspace_;
  std::unique_ptr<cublasContext, Destroy> handle_;
};

}  // namespace headrace::models::gpu
