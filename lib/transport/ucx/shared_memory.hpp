#pragma once

#include <optional>

#include "transport/ucx/context.hpp"

namespace headrace::ucx {

// For a worker that failed to start, since UCX does not say why: whether the machine has too little
// shared memory for a world of `ranks`, and how much it needs.
std::optional<Error> find_memory_shortage(const Context& context, bool on_one_machine, int ranks);

}  // namespace headrace::ucx
