#include "cli/launch/signals.hpp"

#include <unistd.h>

#include <cerrno>

namespace headrace::cli {
namespace {

bool is_ignored(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

}  // namespace

Signals::Signals() {
  // Were it ignored, the children's statuses would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);
  // Ctrl-C ends a `tee` too, and a note to it must not kill us, and with us the ranks that are
  // saving. Unlike SIG_IGN, a handler does not pass to them.
  if (!is_ignored(SIGPIPE)) {
    std::signal(SIGPIPE, [](int /*number*/) {});
  }
  sigemptyset(&held_);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP}) {
    if (!is_ignored(number)) {  // As under nohup.
      sigaddset(&held_, number);
    }
  }
  pthread_sigmask(SIG_BLOCK, &held_, &original_);
}

Signals::~Signals() { pthread_sigmask(SIG_SETMASK, &original_, nullptr); }

std::optional<int> Signals::next(Deadline deadline) const {
  const auto wait = std::chrono::duration_cast<std::chrono::nanoseconds>(deadline.remaining());
  const timespec timeout{.tv_sec = wait.count() / std::nano::den,
                         .tv_nsec = wait.count() % std::nano::den};
  const int number = TEMP_FAILURE_RETRY(sigtimedwait(&held_, nullptr, &timeout));
  return number < 0 ? std::nullopt : std::optional(number);
}

}  // namespace headrace::cli
