#include "models/kernels/footprint.hpp"

#include "models/kernels/cpu/products.hpp"

namespace headrace::models::cpu {
namespace {

class CpuFootprint final : public Footprint {
 public:
  explicit CpuFootprint(int threads) : threads_(threads) {}

  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] DType dtype() const override { return DType::f32; }
  [[nodiscard]] std::int64_t stride(std::int64_t columns, DType /*dtype*/) const override {
    return padded_stride(columns);
  }

  [[nodiscard]] std::int64_t product(const ProductShape& /*shape*/) const override {
    return float_bytes * threads_ * product_floats_a_thread();
  }

  [[nodiscard]] std::int64_t weight_gradient(const ProductShape& shape) const override {
    return product(shape);
  }

  [[nodiscard]] std::int64_t attention(const AttentionShape& shape) const override {
    return float_bytes * std::min(shape.samples * shape.heads, threads_) *
           best_kernels().attention_scratch(shape.length, shape.head_width);
  }

  [[nodiscard]] std::int64_t attention_gradient(const AttentionShape& shape) const override {
    const std::int64_t by_head =
        shape.samples * shape.length * padded_stride(shape.heads * shape.head_width);
    return attention(shape) + (shape.is_grouped ? 2 * float_bytes * by_head : 0);
  }

  [[nodiscard]] std::int64_t weight_copy(const ProductShape& /*shape*/) const override { return 0; }

  [[nodiscard]] std::int64_t grown(std::span<const std::int64_t> sizes) const override {
    return sizes.empty() ? 0 : std::ranges::max(sizes);
  }

  [[nodiscard]] std::int64_t library() const override { return 0; }

 private:
  static constexpr std::int64_t float_bytes = sizeof(float);

  std::int64_t threads_;
};

}  // namespace
}  // namespace headrace::models::cpu

namespace headrace::models {

std::unique_ptr<Footprint> make_cpu_footprint(int threads) {
  return std::make_unique<cpu::CpuFootprint>(threads);
}

}  // namespace headrace::models
