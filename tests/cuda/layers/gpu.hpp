#pragma once

#include "cuda/stand_in/controls.hpp"
#include "models/kernels/devices.hpp"
#include "support/testing.hpp"

// Ends a test case on a machine with no GPU. Over the stand-in, that is a failure.
#define NEED_GPU()                                                                   \
  do {                                                                               \
    const auto probe = headrace::models::make_cuda_backend(0, headrace::DType::f32); \
    if (!probe.ok() && headrace::stand_in::controls() == nullptr) {                  \
      SKIP(probe.error().message);                                                   \
    }                                                                                \
  } while (false)
