#include "models/kernels/devices.hpp"

#include "base/module.hpp"

namespace headrace::models {

Result<std::unique_ptr<Backend>> make_cuda_backend(int device, DType dtype) {
  const CudaModule* offered =
      TRY(load_module<CudaModule>({.file = "libheadrace-models-cuda.so",
                                   .entry = "headrace_models_cuda_module",
                                   .build_folder = "models/kernels/cuda",
                                   .needed_for = "computing the built-in layers on a GPU"}));
  return offered->make_backend(device, dtype);
}

}  // namespace headrace::models
