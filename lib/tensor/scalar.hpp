#pragma once

#include "tensor/view.hpp"

namespace headrace {

// A number that a host reports. One on a GPU is not known until it has been read back.
struct Scalar {
  double value = 0;
  Buffer on_device;  // One element, which stands in for `value`; or nothing.
  DType dtype = DType::f64;

  // It reads a tensor that is on the CPU, and borrows any other.
  static Result<Scalar> of(const View& view);

  [[nodiscard]] bool is_known() const { return on_device.size() == 0; }
};

// Whether a scalar may have this dtype.
constexpr bool is_number(DType dtype) {
  return is_floating(dtype) || is_index(dtype) || dtype == DType::boolean;
}

// One element in CPU memory, which need not be aligned.
[[nodiscard]] double read_number(const std::byte* element, DType dtype);

}  // namespace headrace
