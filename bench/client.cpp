#include "bench/client.hpp"

#include <sched.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/deadline.hpp"

namespace headrace::bench {

using namespace cli;

Result<Owned<headrace_config>> make_config(std::span<const std::string> settings) {
  Owned<headrace_config> config = TRY(make<headrace_config>(headrace_config_new));
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    TRY(check(headrace_config_set(config.get(), setting.substr(0, equals).c_str(),
                                  setting.substr(equals + 1).c_str())));
  }
  return config;
}

void take_own_core(const headrace_world* world) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0 ||
      CPU_COUNT(&cores) < headrace_world_size(world)) {
    return;
  }
  int place = 0;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && place++ != headrace_world_rank(world)) {
      CPU_CLR(core, &cores);
    }
  }
  sched_setaffinity(0, sizeof cores, &cores);
}

Status push_empty(headrace_queue* queue, std::int64_t micro_batches) {
  const auto batch = TRY(make<headrace_batch>(headrace_batch_new));
  while (headrace_queue_size(queue) < micro_batches) {
    TRY(check(headrace_queue_push(queue, batch.get(), 0)));
  }
  return {};
}

Result<double> time_on_all_ranks(headrace_world* world, const std::function<Status()>& action) {
  TRY(check(headrace_world_barrier(world)));
  const auto began = Deadline::Clock::now();
  TRY(action());
  TRY(check(headrace_world_barrier(world)));
  return Seconds(Deadline::Clock::now() - began).count();
}

int run_main(int argc, char** argv, Status (*run)(std::span<const std::string> arguments)) {
  try {
    const Status status = run(std::vector<std::string>(argv + 1, argv + argc));
    if (status.ok()) {
      return EXIT_SUCCESS;
    }
    fmt::print(stderr, "{}\n", status.error().message);
  } catch (const std::exception& exception) {
    std::fputs(exception.what(), stderr);
  }
  return EXIT_FAILURE;
}

}  // namespace headrace::bench
