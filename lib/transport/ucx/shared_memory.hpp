#pragma once

#include <optional>

#include "transport/ucx/context.hpp"

namespace headrace::ucx {

// Whether /dev/shm could not hold that many ranks even if it were empty. UCX 1.22 may crash when it
// runs out there, so this is asked first. What is free would depend on which ranks have started.
[[nodiscard]] bool is_dev_shm_too_small(const Context& context, int ranks);

// For a worker that failed to start, since UCX does not say why: whether the machine has too little
// shared memory for a world of `ranks`, and how much it needs.
std::optional<Error> find_memory_shortage(const Context& context, bool on_one_machine, int ranks);

}  // namespace headrace::ucx
