#include "cli/machine.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/sizes.hpp"
#include "cli/abi.hpp"
#include "cli/launch/process.hpp"

namespace headrace::cli {
namespace {

// The number that a text starts with, or 0.
int leading_number(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Slurm lists each node's tasks in order: "2(x3),1" is two on each of three nodes, and then one.
int slurm_tasks_here() {
  std::int64_t nodes_before = leading_number(environment_variable("SLURM_NODEID"));
  std::istringstream list{std::string(environment_variable("SLURM_STEP_TASKS_PER_NODE"))};
  for (std::string entry; std::getline(list, entry, ',');) {
    const std::size_t times = entry.find('x');
    nodes_before -= times == std::string::npos ? 1 : leading_number(entry.substr(times + 1));
    if (nodes_before < 0) {
      return leading_number(entry);
    }
  }
  return 0;
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  std::int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : std::thread::hardware_concurrency();
  // Without a quota, the file begins with "max".
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, divide_rounding_up(quota, period));
  }
  return std::max(static_cast<int>(cores), 1);
}

int local_ranks(int world_size) {
  // Whatever a launcher further out has said, such an address serves one machine.
  if (environment_variable("HEADRACE_ADDRESS").starts_with('@')) {
    return world_size;
  }
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "MV2_COMM_WORLD_LOCAL_SIZE", "JSM_NAMESPACE_LOCAL_SIZE",
                           "PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"}) {
    if (const int count = leading_number(environment_variable(name)); count > 0) {
      return count;
    }
  }
  const int tasks = slurm_tasks_here();
  return tasks > 0 ? tasks : world_size;
}

Result<std::string> describe_installation() {
  std::array<char, 1024> line{};
  const auto capacity = static_cast<std::int64_t>(line.size());

  std::string text = fmt::format("version   {}\n", headrace_library_version());
  for (const char* name : {"cpu", "cuda", "ucx"}) {
    const Status found = check(headrace_library_describe_backend(name, line.data(), capacity));
    text += fmt::format("{:10}{}\n", name,
                        found.ok() ? line.data() : "unavailable: " + found.error().message);
  }
  TRY(check(headrace_model_describe_kernels(line.data(), capacity)));
  return text + fmt::format("kernels   {}\ncores     {}\n", line.data(), usable_cores());
}

}  // namespace headrace::cli
