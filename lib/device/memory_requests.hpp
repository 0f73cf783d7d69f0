#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>

#include "base/deadline.hpp"
#include "base/result.hpp"

namespace headrace {

struct MemoryRequest {
  int device = -1;
  std::size_t bytes = 0;
};

// Where a thread that was refused device memory meets the host's thread that can free some. The
// host pulls requests as it pulls work, so none of its code runs on the thread that asks.
class MemoryRequests {
 public:
  // From any thread. Whether the host has answered, so that another try is worthwhile.
  bool ask(MemoryRequest request);

  // For the host. A request is given again until it has been answered, or its thread has given up.
  std::optional<MemoryRequest> await(Deadline deadline);
  Status answer();

  [[nodiscard]] std::int64_t answered() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool host_listens_ = false;
  std::optional<MemoryRequest> open_;
  std::int64_t asked_ = 0;             // The number of the latest request.
  std::optional<std::int64_t> given_;  // That of the one that the host is dealing with.
  std::int64_t answered_ = 0;          // That of the latest that it has answered.
};

// The process's own, since its engines and its host all draw on the same GPUs.
MemoryRequests& memory_requests();

}  // namespace headrace
