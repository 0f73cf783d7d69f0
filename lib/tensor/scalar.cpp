#include "tensor/scalar.hpp"

#include <cstring>

#include "tensor/half.hpp"

namespace headrace {
namespace {

template <typename Element>
Element load_element(const std::byte* address) {
  Element element{};
  std::memcpy(static_cast<void*>(&element), address, sizeof element);
  return element;
}

}  // namespace

Result<Scalar> Scalar::of(const View& view) {
  const DType dtype = view.layout().dtype();
  if (view.layout().elements() != 1 || !is_number(dtype)) {
    return fail(Code::argument, "the tensor is {}, not one integer or real",
                to_string(view.layout()));
  }
  if (view.is_on_cpu()) {
    return Scalar{.value = read_number(view.data(), dtype)};
  }
  return Scalar{.on_device = TRY(view.borrow()).buffer, .dtype = dtype};
}

double read_number(const std::byte* element, DType dtype) {
  switch (dtype) {
    case DType::f16: return static_cast<float>(load_element<Float16>(element));
    case DType::bf16: return static_cast<float>(load_element<BFloat16>(element));
    case DType::f32: return load_element<float>(element);
    case DType::f64: return load_element<double>(element);
    case DType::boolean: return *element == std::byte{0} ? 0 : 1;
    default: {
      alignas(std::int64_t) std::byte aligned[sizeof(std::int64_t)] = {};
      std::memcpy(aligned, element, size_of(dtype));
      return static_cast<double>(Indices{aligned, dtype}[0]);
    }
  }
}

}  // namespace headrace
