// The memory that a device's kernels take, worked out from shapes. It needs no such device.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "models/kernels/backend.hpp"

namespace headrace::models {

// Activations [tokens, inputs] times a weight [inputs, outputs].
struct ProductShape {
  std::int64_t tokens = 0;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  bool is_transposed = false;  // The weight is stored as [outputs, inputs].
  DType dtype = DType::f32;    // Of the weight. A quantized one counts as u8.

  // That of the input's gradient.
  [[nodiscard]] ProductShape transposed() const {
    return {tokens, outputs, inputs, !is_transposed, dtype};
  }
};

struct AttentionShape {
  std::int64_t samples = 0;
  std::int64_t length = 0;
  std::int64_t heads = 0;
  std::int64_t head_width = 0;
  std::int64_t window = 0;
  bool is_grouped = false;  // Heads share their keys.
};

// All results are in bytes.
class Footprint : public Geometry {
 public:
  // The scratch of one call of a kernel.
  [[nodiscard]] virtual std::int64_t product(const ProductShape& shape) const = 0;
  [[nodiscard]] virtual std::int64_t weight_gradient(const ProductShape& shape) const = 0;
  [[nodiscard]] virtual std::int64_t attention(const AttentionShape& shape) const = 0;
  [[nodiscard]] virtual std::int64_t attention_gradient(const AttentionShape& shape) const = 0;

  // The copy of a weight that a product makes once a run. It serves both orientations.
  [[nodiscard]] virtual std::int64_t weight_copy(const ProductShape& shape) const = 0;

  // What one scratch memory holds once it has been asked for these sizes in turn.
  [[nodiscard]] virtual std::int64_t grown(std::span<const std::int64_t> sizes) const = 0;

  // What the library of matrix products takes.
  [[nodiscard]] virtual std::int64_t library() const = 0;
};

std::unique_ptr<Footprint> make_cpu_footprint(int threads);
std::unique_ptr<Footprint> make_gpu_footprint(DType dtype);

}  // namespace headrace::models
