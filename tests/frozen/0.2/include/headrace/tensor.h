/* Tensors cross the ABI as DLPack views.
 *
 * A view that the engine fills in is contiguous and row-major, with no byte offset. Its strides are
 * null or say the same, and its shape lives as long as its data. A view that the host passes in may
 * have any strides where it is copied, and is refused unless contiguous where it is used in place.
 */
#ifndef HEADRACE_TENSOR_H
#define HEADRACE_TENSOR_H

#include <dlpack/dlpack.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A DLDataType as one integer: code | bits << 8 | lanes << 16. Any whole-byte type can travel
 * between layers; the commonest have names. */
typedef uint32_t headrace_dtype;
enum {
  HEADRACE_DTYPE_I8 = 0x10800,
  HEADRACE_DTYPE_I16 = 0x11000,
  HEADRACE_DTYPE_I32 = 0x12000,
  HEADRACE_DTYPE_I64 = 0x14000,
  HEADRACE_DTYPE_U8 = 0x10801,
  HEADRACE_DTYPE_U16 = 0x11001,
  HEADRACE_DTYPE_F16 = 0x11002,
  HEADRACE_DTYPE_F32 = 0x12002,
  HEADRACE_DTYPE_F64 = 0x14002,
  HEADRACE_DTYPE_BF16 = 0x11004,
  HEADRACE_DTYPE_BOOL = 0x10806
};

enum { HEADRACE_MAX_DIMENSIONS = 8 };

/* The dtype of a view, or 0 for null. */
headrace_dtype headrace_tensor_dtype(const DLTensor* tensor);

/* The product of a view's dimensions. */
int64_t headrace_tensor_elements(const DLTensor* tensor);

/* Describes the host's contiguous CPU memory as a view. `data` and `shape` are not copied. */
void headrace_tensor_wrap(void* data, headrace_dtype dtype, int32_t dimensions,
                          const int64_t* shape, DLTensor* view);

#ifdef __cplusplus
}
#endif

#endif
