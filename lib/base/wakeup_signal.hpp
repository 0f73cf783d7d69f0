#pragma once

#include <cstdint>
#include <optional>

#include "base/deadline.hpp"
#include "base/error.hpp"

namespace headrace {

// How the threads of one rank sleep, wake each other and learn that the world has failed. Every
// method is safe from any thread, and only wait() blocks.
class WakeupSignal {
 public:
  virtual ~WakeupSignal() = default;

  // Changes whenever a transfer completes, the world fails or wake() is called. Read it, look at
  // the transfers, then wait on the value read, and no event is missed.
  [[nodiscard]] virtual std::uint64_t activity() const = 0;
  virtual void wait(std::uint64_t seen_activity, Deadline deadline) = 0;
  virtual void wake() = 0;

  // Fails the world on every rank, unless it has failed already. All transfers, pending and future,
  // fail with the first cause. On return the transport touches none of this rank's buffers again.
  virtual void abort(const Error& cause) = 0;

  // The first cause, if the world has failed. Cheap while it has not.
  [[nodiscard]] virtual std::optional<Error> failure() const = 0;
};

}  // namespace headrace
