// Which instructions for products in bf16 this CPU has.
#pragma once

#include "models/kernels/cpu/simd/kernels.hpp"

namespace headrace::models {

// Null if it has none.
[[nodiscard]] const char* bf16_instructions();

// Null if it has none. With AMX, this asks Linux to let the process use it.
[[nodiscard]] const PairKernels* best_pair_kernels();

}  // namespace headrace::models
