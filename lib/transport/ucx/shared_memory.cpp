#include "transport/ucx/shared_memory.hpp"

#include <sys/shm.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>

namespace headrace::ucx {
namespace {

constexpr std::uint64_t megabyte = std::uint64_t{1} << 20U;

// Each of UCX's two kinds takes 4.1 MB a rank, in two segments.
constexpr std::uint64_t megabytes_a_rank = 5;

std::uint64_t free_megabytes_in(const char* folder) {
  struct statvfs facts{};
  if (statvfs(folder, &facts) != 0 || access(folder, W_OK) != 0) {
    return 0;
  }
  return facts.f_bavail * facts.f_frsize / megabyte;
}

// Whether the kernel's limits on System V's shared memory leave room for that many ranks.
bool has_system_v_room(std::uint64_t ranks) {
  shminfo limits{};
  shm_info usage{};
  if (shmctl(0, IPC_INFO, reinterpret_cast<shmid_ds*>(&limits)) < 0 ||
      shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&usage)) < 0) {
    return false;
  }
  const std::uint64_t bytes_a_rank = megabytes_a_rank * megabyte;
  return bytes_a_rank <= limits.shmmax && usage.used_ids + 2 * ranks <= limits.shmmni &&
         usage.shm_tot + ranks * bytes_a_rank / getpagesize() <= limits.shmall;
}

bool uses_dev_shm(const Context& context) {
  return has_transport(context, "posix") && secure_getenv("UCX_POSIX_DIR") == nullptr;
}

}  // namespace

bool is_dev_shm_too_small(const Context& context, int ranks) {
  struct statvfs facts{};
  // A size of 0 means no limit.
  return uses_dev_shm(context) && statvfs("/dev/shm", &facts) == 0 && facts.f_blocks > 0 &&
         facts.f_blocks * facts.f_frsize < (megabytes_a_rank - 1) * megabyte * ranks;
}

std::optional<Error> find_memory_shortage(const Context& context, bool on_one_machine, int ranks) {
  const std::uint64_t needed = megabytes_a_rank * ranks;
  const std::string need =
      fmt::format("{} ranks {}need {} MB, {} MB each", ranks,
                  on_one_machine ? "" : "on one machine would ", needed, megabytes_a_rank);
  if (uses_dev_shm(context) && free_megabytes_in("/dev/shm") < needed) {
    return fail(Code::unavailable,
                "/dev/shm has too little room: {}. Enlarge it, in Docker by --shm-size={}m, or "
                "leave posix out of UCX_TLS",
                need, needed);
  }
  if (has_transport(context, "sysv") && !has_system_v_room(ranks)) {
    return fail(Code::unavailable,
                "there is too little System V shared memory: {}, in two segments a rank. Raise "
                "the limits that ipcs -lm shows, or set UCX_TLS=^sysv{} to use /dev/shm",
                need, on_one_machine ? ",tcp" : "");
  }
  return std::nullopt;
}

}  // namespace headrace::ucx
