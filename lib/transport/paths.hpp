// The ways from one GPU to another, and the words for them, which complete "activations go".
#pragma once

#include <span>
#include <string>
#include <vector>

#include "transport/transport.hpp"

namespace headrace {

struct GpuPaths {
  std::vector<GpuDirect> gpu_direct;  // To each rank, and never `within_machine`.
  std::string description;            // The same on every rank. For a slow path it names a remedy.
};

// `reach` is the least of all ranks'. `machines` has a number for each rank, which is the same for
// those on one machine.
GpuPaths choose_paths(GpuDirect gpu_direct, bool has_peer_access,
                      std::span<const std::uint64_t> machines, int rank);

// For where no job says which GPUs and machines are meant.
std::string describe_path_within_machine(bool has_cuda_ipc);

}  // namespace headrace
