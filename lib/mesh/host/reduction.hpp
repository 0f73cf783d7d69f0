// The arithmetic of a host's collectives, in the CPU's memory.
#pragma once

#include <cstdint>
#include <span>

#include "tensor/tensor.hpp"

namespace headrace {

// The values are those of the HEADRACE_REDUCE_ constants.
enum class Reduction : std::uint8_t { sum, mean, min, max };

[[nodiscard]] const char* name_of(Reduction reduction);

// Combines the terms from left to right, element by element. `target` may be one of them.
using Reduce = void (*)(const Buffer& target, std::span<const Buffer> terms);

// Fails if the reduction means nothing for the dtype.
Result<Reduce> find_reduction(Reduction reduction, DType dtype);

}  // namespace headrace
