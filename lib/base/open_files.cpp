#include "base/open_files.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>

namespace headrace {
namespace {

// The limit is on descriptors' numbers, so this looks for the lowest `count` that are free.
rlim_t limit_with_room_for(std::size_t count) {
  int descriptor = 0;
  for (std::size_t free = 0; free < count; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) < 0) {
      ++free;
    }
  }
  return descriptor;
}

rlimit open_file_limits() {
  rlimit limits{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limits);
  return limits;
}

}  // namespace

bool allow_open_files(std::size_t count) {
  const rlim_t wanted = limit_with_room_for(count);
  if (rlimit limits = open_file_limits(); limits.rlim_cur < wanted) {
    limits.rlim_cur = std::min(wanted, limits.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limits);
  }
  return open_file_limits().rlim_cur >= wanted;
}

Status allow_open_files_for_job(int ranks, std::size_t least) {
  // A rank may have two control connections with each other one, and two of UCX's over TCP.
  const std::size_t for_peers = std::size_t{4} * ranks;
  constexpr std::size_t plenty_for_the_host = 512;
  if (allow_open_files(for_peers + plenty_for_the_host) || allow_open_files(least)) {
    return {};
  }
  constexpr std::size_t enough_for_the_host = 64;
  const rlim_t enough = std::bit_ceil(limit_with_room_for(for_peers + enough_for_the_host));
  return fail(Code::unavailable,
              "the limit on open files (ulimit -n) is {0}, too low for a job of {1} {2}; raise it "
              "to {3}, hard limit included, or in Docker give --ulimit nofile={3}",
              open_file_limits().rlim_cur, ranks, ranks == 1 ? "rank" : "ranks", enough);
}

}  // namespace headrace
