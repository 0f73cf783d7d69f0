// A library that lies in front of UCX, to count registrations and to feign the networks that need
// them. HEADRACE_SPY_NETWORK=rdma feigns InfiniBand, and =gpudirect one that reaches GPUs too.
// A process prints its counts to stderr as it exits.
#pragma once

#include <atomic>
#include <cstddef>

namespace headrace::testing {

struct UcxCounts {
  std::atomic<int> registered = 0;
  std::atomic<int> unregistered = 0;
  std::atomic<int> with_handle = 0;     // Sends and receives of more than 64 KiB.
  std::atomic<int> without_handle = 0;  // Likewise.
  // The most that the last interface opened can send at once.
  std::atomic<std::size_t> piece_bytes = 0;
};

[[gnu::visibility("default")]] UcxCounts& ucx_counts();

}  // namespace headrace::testing
