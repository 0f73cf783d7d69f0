#include "models/kernels/footprint.hpp"
#include "models/kernels/gpu_sizes.hpp"

namespace headrace::models::gpu {
namespace {

class GpuFootprint final : public Footprint {
 public:
  explicit GpuFootprint(DType dtype) : dtype_(dtype) {}

  [[nodiscard]] bool is_host() const override { return false; }
  [[nodiscard]] DType dtype() const override { return dtype_; }
  [[nodiscard]] std::int64_t stride(std::int64_t columns, DType dtype) const override {
    return aligned_stride(columns, dtype);
  }

  [[nodiscard]] std::int64_t product(const ProductShape& shape) const override {
    const bool is_widened = shape.dtype != dtype_ && shape.dtype != DType::f32;
    return is_widened ? bytes_of(std::min(shape.inputs * shape.outputs, widened_elements), dtype_)
                      : 0;
  }

  [[nodiscard]] std::int64_t weight_gradient(const ProductShape& /*shape*/) const override {
    return 0;
  }

  [[nodiscard]] std::int64_t attention(const AttentionShape& shape) const override {
    if (is_fused(shape)) {
      return 0;
    }
    return bytes_of(4 * by_head(shape) + scores(shape), dtype_) +
           bytes_of(scores(shape), DType::f32);
  }

  [[nodiscard]] std::int64_t attention_gradient(const AttentionShape& shape) const override {
    if (is_fused(shape)) {
      return bytes_of(by_head(shape), dtype_) +
             bytes_of(4 * by_head(shape) / shape.head_width, DType::f32);
    }
    return bytes_of(4 * by_head(shape) + 2 * scores(shape), dtype_) +
           bytes_of(3 * by_head(shape) + 2 * scores(shape), DType::f32);
  }

  [[nodiscard]] std::int64_t weight_copy(const ProductShape& shape) const override {
    const bool is_narrowed = shape.dtype == DType::f32 && dtype_ != DType::f32;
    return is_narrowed ? bytes_of(shape.inputs * shape.outputs, dtype_) : 0;
  }

  // Buffers that are outgrown stay, since freeing one would wait for the GPU.
  [[nodiscard]] std::int64_t grown(std::span<const std::int64_t> sizes) const override {
    std::size_t size = 0;
    std::size_t total = 0;
    for (const std::int64_t wanted : sizes) {
      if (static_cast<std::size_t>(wanted) > size) {
        size = grown_size(size, wanted);
        total += size;
      }
    }
    return static_cast<std::int64_t>(total);
  }

  [[nodiscard]] std::int64_t library() const override { return blas_workspace_bytes; }

 private:
  static std::int64_t bytes_of(std::int64_t elements, DType dtype) {
    return elements * static_cast<std::int64_t>(size_of(dtype));
  }

  [[nodiscard]] bool is_fused(const AttentionShape& shape) const {
    return dtype_ == DType::bf16 && fuses_heads(shape.head_width);
  }

  // The elements of the queries, and of one block's scores.
  static std::int64_t by_head(const AttentionShape& shape) {
    return shape.samples * shape.heads * round_up(shape.length, tensor_core_columns) *
           round_up(shape.head_width, tensor_core_columns);
  }

  static std::int64_t scores(const AttentionShape& shape) {
    const std::int64_t length = round_up(shape.length, tensor_core_columns);
    const std::int64_t keys = shape.window > 0 ? shape.window + block_queries : length;
    return shape.samples * shape.heads * std::min(block_queries, length) * std::min(keys, length);
  }

  DType dtype_;
};

}  // namespace
}  // namespace headrace::models::gpu

namespace headrace::models {

std::unique_ptr<Footprint> make_gpu_footprint(DType dtype) {
  return std::make_unique<gpu::GpuFootprint>(dtype);
}

}  // namespace headrace::models
