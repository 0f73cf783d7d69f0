#include <headrace/tensor.h>

#include "capi/entry/guard.hpp"
#include "tensor/view.hpp"

using namespace headrace;
using namespace headrace::capi;

static_assert(HEADRACE_MAX_DIMENSIONS == Layout::max_dimensions);

headrace_dtype headrace_tensor_dtype(const DLTensor* tensor) {
  return tensor == nullptr ? 0 : static_cast<headrace_dtype>(from_dlpack(tensor->dtype));
}

int64_t headrace_tensor_elements(const DLTensor* tensor) {
  return value_or<int64_t>(-1, [&]() -> Result<int64_t> {
    TRY(check_not_null(tensor, "tensor"));
    return TRY(Layout::make(DType::u8, tensor->ndim, tensor->shape)).elements();
  });
}

void headrace_tensor_wrap(void* data, headrace_dtype dtype, int32_t dimensions,
                          const int64_t* shape, DLTensor* view) {
  if (view != nullptr) {
    // Whatever is wrong with the shape is reported by the call that is given the view.
    *view = to_dlpack(data, DType{dtype}, {});
    view->ndim = dimensions;
    view->shape = const_cast<int64_t*>(shape);
  }
}
