#include "transport/paths.hpp"

#include <set>

namespace headrace {
namespace {

constexpr const char* direct_path = "straight from device memory";
constexpr const char* staged_path = "through pinned CPU memory";

std::string staged_for_lack_of_cuda_ipc() {
  return fmt::format(
      "{}, since UCX has no cuda_ipc transport here. For a quicker path, pip install libucx-cu13 "
      "and, except with the Python package, set HEADRACE_UCX to its folder libucx/lib. That "
      "UCX needs the driver's libcuda and libnvidia-ml",
      staged_path);
}

std::string staged_for_lack_of_peer_access() {
  return fmt::format(
      "{}, since some of the GPUs have no peer access to each other. For a quicker path, choose "
      "GPUs that `nvidia-smi topo -p2p r` shows to have it",
      staged_path);
}

std::string describe_layout(std::span<const std::uint64_t> machines) {
  const std::size_t count = std::set(machines.begin(), machines.end()).size();
  if (count == 1) {
    return direct_path;
  }
  const std::string within =
      count == machines.size() ? "" : describe_path_within_machine(true) + ", and ";
  return fmt::format("{}{} between machines. For a quicker path, use a UCX with GPUDirect RDMA",
                     within, staged_path);
}

}  // namespace

GpuPaths choose_paths(GpuDirect gpu_direct, bool has_peer_access,
                      std::span<const std::uint64_t> machines, int rank) {
  const auto to_all = [&](GpuDirect each, std::string description) {
    return GpuPaths{std::vector(machines.size(), each), std::move(description)};
  };
  switch (gpu_direct) {
    case GpuDirect::hands_over: return to_all(gpu_direct, "by a copy within the process");
    case GpuDirect::transfers: return to_all(gpu_direct, direct_path);
    case GpuDirect::none: return to_all(gpu_direct, staged_for_lack_of_cuda_ipc());
    case GpuDirect::within_machine: break;
  }
  if (!has_peer_access) {
    return to_all(GpuDirect::none, staged_for_lack_of_peer_access());
  }
  GpuPaths paths{.description = describe_layout(machines)};
  for (const std::uint64_t machine : machines) {
    paths.gpu_direct.push_back(machine == machines[rank] ? GpuDirect::transfers : GpuDirect::none);
  }
  return paths;
}

std::string describe_path_within_machine(bool has_cuda_ipc) {
  return has_cuda_ipc ? fmt::format("{} within a machine", direct_path)
                      : staged_for_lack_of_cuda_ipc();
}

}  // namespace headrace
