// A host may exit without freeing its world. UCX's destructors then free what our threads use.
#pragma once

#include <shared_mutex>

namespace headrace::ucx {

using ExitHold = std::shared_lock<std::shared_timed_mutex>;

// Holds those destructors back for a moment. If this is false it is too late, and UCX must be left
// alone.
[[nodiscard]] ExitHold hold_exit();

}  // namespace headrace::ucx
