#include "cli/launch/interruption.hpp"

#include <unistd.h>

#include <atomic>

#include "cli/launch/failure.hpp"

namespace headrace::cli {
namespace {

using Clock = Deadline::Clock;

// A handler may touch nothing but lock-free atomics.
std::atomic<headrace_engine*> engine_to_stop = nullptr;
std::atomic<Clock::time_point> first_signal_time;
std::atomic<pid_t> own_launcher = -1;
static_assert(decltype(first_signal_time)::is_always_lock_free);

void note_signal(int number, siginfo_t* facts, void* /*context*/) {
  if (headrace_engine* engine = engine_to_stop) {
    headrace_engine_request_stop(engine, number);  // It cannot fail with these arguments.
  }
  // Our launcher may be repeating a signal that we got too. It counts its own.
  if (facts->si_pid == own_launcher) {
    return;
  }
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  const bool is_first = first_signal_time.compare_exchange_strong(first, now);
  if (!is_first && now - first > signal_echo_time) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

}  // namespace

StopOnSignal::StopOnSignal(headrace_engine& engine) {
  engine_to_stop = &engine;
  if (has_own_launcher()) {
    own_launcher = getppid();
  }
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // A shell has its background jobs ignore Ctrl-C.
    if (action.sa_handler != SIG_IGN) {
      action.sa_sigaction = note_signal;
      action.sa_flags = SA_SIGINFO | SA_RESTART;
      sigaction(number, &action, nullptr);
    }
  }
}

StopOnSignal::~StopOnSignal() { engine_to_stop = nullptr; }

}  // namespace headrace::cli
