#include "transport/ucx/alarm.hpp"

#include <sys/timerfd.h>

#include <cerrno>

namespace headrace::ucx {
namespace {

// A delay of zero stops the timer. Any delay clears an expiry that has not been read.
void set_timer(const Descriptor& timer, Seconds delay) {
  const auto whole_seconds = std::chrono::floor<std::chrono::seconds>(delay);
  const auto rest = std::chrono::ceil<std::chrono::nanoseconds>(delay - whole_seconds);
  const itimerspec once{.it_value = {.tv_sec = whole_seconds.count(), .tv_nsec = rest.count()}};
  timerfd_settime(timer.number(), 0, &once, nullptr);
}

}  // namespace

Result<Alarm> Alarm::make() {
  Descriptor descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!descriptor.is_open()) {
    return fail(Code::unavailable, "cannot make a timerfd: {}", describe_errno(errno));
  }
  return Alarm(std::move(descriptor));
}

void Alarm::set(Seconds delay) {
  if (!std::exchange(is_set_, true)) {
    set_timer(descriptor_, delay);
  }
}

void Alarm::cancel() {
  if (std::exchange(is_set_, false)) {
    set_timer(descriptor_, Seconds::zero());
  }
}

}  // namespace headrace::ucx
