#include "transport/system.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>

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
