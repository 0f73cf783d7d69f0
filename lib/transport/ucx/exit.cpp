#include "transport/ucx/exit.hpp"

#include <chrono>
#include <mutex>

namespace headrace::ucx {
namespace {

std::shared_timed_mutex& gate() {
  static auto* const never_destroyed = new std::shared_timed_mutex;
  return *never_destroyed;
}

// This runs after the host's exit handlers, and before the destructors of the libraries that we
// link. The limit is for a forked child, in which a holder's thread does not exist.
[[gnu::destructor]] void close_gate() {
  static_cast<void>(
      gate().try_lock_until(std::chrono::system_clock::now() + std::chrono::seconds(1)));
}

}  // namespace

ExitHold hold_exit() { return {gate(), std::try_to_lock}; }

}  // namespace headrace::ucx
