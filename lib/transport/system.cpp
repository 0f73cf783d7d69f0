#include "transport/system.hpp"

#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "base/hash.hpp"

namespace headrace {

bool poll_until(std::span<pollfd> requests, Deadline deadline) {
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::nanoseconds>(deadline.remaining());
    const auto whole_seconds = std::chrono::floor<std::chrono::seconds>(left);
    const timespec timeout{.tv_sec = whole_seconds.count(),
                           .tv_nsec = (left - whole_seconds).count()};
    const int met = ppoll(requests.data(), requests.size(), &timeout, nullptr);
    if (met >= 0 || errno != EINTR) {
      return met > 0;
    }
  }
}

Namespaces Namespaces::own() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  const auto identify = [&](const char* path) {
    struct stat facts{};
    stat(path, &facts);
    return mix(facts.st_ino, boot);
  };
  return {.ipc = identify("/proc/self/ns/ipc"), .network = identify("/proc/self/ns/net")};
}

Result<Bell> Bell::make() {
  Descriptor descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!descriptor.is_open()) {
    return fail(Code::unavailable, "cannot make an eventfd: {}", describe_errno(errno));
  }
  return Bell(std::move(descriptor));
}

void Bell::ring() const { eventfd_write(descriptor_.number(), 1); }

void Bell::silence() const {
  eventfd_t rings = 0;
  eventfd_read(descriptor_.number(), &rings);
}

}  // namespace headrace
