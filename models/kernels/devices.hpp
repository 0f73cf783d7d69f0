// The back ends that there are.
#pragma once

#include <memory>

#include "models/kernels/backend.hpp"

namespace headrace::models {

// Its products are in f32 whatever `products` says, unless the CPU has instructions for bf16.
std::unique_ptr<Backend> make_cpu_backend(int threads, DType products = DType::f32);

// Loads the CUDA module if need be. `dtype` is f32 or bf16.
Result<std::unique_ptr<Backend>> make_cuda_backend(int device, DType dtype);

struct CudaModule {
  decltype(&make_cuda_backend) make_backend;
};

}  // namespace headrace::models

// Gives a CudaModule, as load_module() expects.
extern "C" const void* headrace_models_cuda_module(const char* version);
