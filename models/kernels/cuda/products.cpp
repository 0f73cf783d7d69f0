#include "models/kernels/cuda/products.hpp"

#include <cublas_v2.h>

#include <algorithm>
#include <limits>

#include "models/kernels/cuda/memory.hpp"

namespace headrace::models::gpu {
namespace {

Status check_blas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) {
    return {};
  }
  return fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::memory : Code::unavailable,
              "cuBLAS cannot {}: {}", doing, cublasGetStatusString(status));
}

// A factor in cuBLAS's terms. It reads a row-major matrix as that matrix's transpose.
struct Operand {
  explicit Operand(const Factor& factor)
      : data(factor.stored.data),
        type(factor.stored.dtype == DType::f32 ? CUDA_R_32F : CUDA_R_16BF),
        leading(static_cast<int>(factor.stored.stride)),
        batch_stride(factor.batch_stride),
        operation(factor.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N) {}

  void* data;
  cudaDataType type;
  int leading;
  std::int64_t batch_stride;
  cublasOperation_t operation;
};

// The part of a long side that suits tensor cores, or all of a short one.
std::int64_t aligned_part(std::int64_t size) {
  constexpr std::int64_t worth_a_second_call = 256;
  return size < worth_a_second_call ? size : size - size % tensor_core_columns;
}

}  // namespace

void Multiplier::Destroy::operator()(cublasContext* handle) const {
  const cuda::DeviceScope scope(device);
  cublasDestroy(handle);
}

Result<Multiplier> Multiplier::make(int device) {
  // With a workspace of its own, a handle's choice of kernels, and so its bits, do not depend on
  // what other streams are doing.
  Buffer workspace = TRY(allocate_on(device, blas_workspace_bytes));
  cublasHandle_t made = nullptr;
  TRY(check_blas(cublasCreate(&made), "start"));
  std::unique_ptr<cublasContext, Destroy> handle(made, {device});
  // The default mode, which has no TF32, but with partial sums kept in fp32 even for a bf16 result.
  static_assert(CUBLAS_DEFAULT_MATH == 0);
  TRY(check_blas(cublasSetMathMode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                 "set its precision"));
  return Multiplier(std::move(workspace), std::move(handle));
}

Status Multiplier::use_stream(cudaStream_t stream) {
  TRY(check_blas(cublasSetStream(handle_.get(), stream), "use a stream"));
  // Setting the stream has made it forget the workspace.
  return check_blas(cublasSetWorkspace(handle_.get(), workspace_.data(), workspace_.size()),
                    "use a workspace");
}

// A side that runs along some stored row, such as GPT-2's vocabulary of 50,257, is cut into a long
// aligned part and a few leftovers, so that those alone take a slow kernel.
Status Multiplier::compute(const Product& product) const {
  const auto& [left, right, result, into, batch] = product;
  if (const std::int64_t body = aligned_part(result.columns()); body < result.columns()) {
    const std::int64_t rest = result.columns() - body;
    TRY(compute({left, right.some_columns(0, body), result.some_columns(0, body), into, batch}));
    return call(
        {left, right.some_columns(body, rest), result.some_columns(body, rest), into, batch});
  }
  if (const std::int64_t body = aligned_part(left.rows());
      left.is_transposed && body < left.rows()) {
    const std::int64_t rest = left.rows() - body;
    TRY(compute({left.some_rows(0, body), right, result.some_rows(0, body), into, batch}));
    return call({left.some_rows(body, rest), right, result.some_rows(body, rest), into, batch});
  }
  const bool is_depth_along_rows = !left.is_transposed || right.is_transposed;
  if (const std::int64_t body = aligned_part(right.rows());
      is_depth_along_rows && body < right.rows()) {
    // The leftovers go first, so that theirs is the sum that a bf16 result rounds twice.
    const std::int64_t rest = right.rows() - body;
    TRY(call({left.some_columns(body, rest), right.some_rows(body, rest), result, into, batch}));
    return call({left.some_columns(0, body), right.some_rows(0, body), result, Into::add, batch});
  }
  return call(product);
}

// Column-major cuBLAS computes transpose(result) = transpose(right) * transpose(left).
Status Multiplier::call(const Product& product) const {
  const std::int64_t largest = std::max(
      {product.left.rows(), product.left.columns(), product.right.columns(), product.batch,
       product.left.stored.stride, product.right.stored.stride, product.result.stored.stride});
  if (largest > std::numeric_limits<int>::max()) {
    return fail(Code::argument, "a matrix with a side of {} is too large for a GPU", largest);
  }
  const Operand a(product.right);
  const Operand b(product.left);
  const Operand c(product.result);
  const auto m = static_cast<int>(product.right.columns());
  const auto n = static_cast<int>(product.left.rows());
  const auto k = static_cast<int>(product.left.columns());
  const float alpha = 1;
  const float beta = product.into == Into::add ? 1 : 0;
  const cublasStatus_t status =
      product.batch == 1
          ? cublasGemmEx(handle_.get(), a.operation, b.operation, m, n, k, &alpha, a.data, a.type,
                         a.leading, b.data, b.type, b.leading, &beta, c.data, c.type, c.leading,
                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)
          : cublasGemmStridedBatchedEx(handle_.get(), a.operation, b.operation, m, n, k, &alpha,
                                       a.data, a.type, a.leading, a.batch_stride, b.data, b.type,
                                       b.leading, b.batch_stride, &beta, c.data, c.type, c.leading,
                                       c.batch_stride, static_cast<int>(product.batch),
                                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  return check_blas(status, "multiply matrices");
}

}  // namespace headrace::models::gpu
