// Rounds weights to fewer bits, as bitsandbytes does. Every device gets the CPU's codes.
#pragma once

#include <span>

#include "base/thread_pool.hpp"
#include "models/kernels/quantized.hpp"

namespace headrace::models {

// Fills whole rows of a matrix from finite values. The rows must begin where a block does, and end
// where one or the matrix does.
void quantize(std::span<const float> values, const QuantizedRows& rows, ThreadPool& pool);

}  // namespace headrace::models
