#include "job/signals.hpp"

#include <unistd.h>

#include <array>
#include <charconv>
#include <mutex>

#include "base/environment.hpp"
#include "base/launching.hpp"

namespace headrace::job {
namespace {

constexpr std::array caught_signals{SIGINT, SIGTERM};

// A handler may touch nothing but lock-free atomics.
std::atomic<int> first_signal = 0;
std::atomic<Deadline::Clock::time_point> first_signal_time;
std::atomic<pid_t> own_launcher = -1;
static_assert(decltype(first_signal_time)::is_always_lock_free);

std::mutex catchers_mutex;
int catchers = 0;
std::array<struct sigaction, caught_signals.size()> earlier_actions;

void note_signal(int number, siginfo_t* facts, void* /*context*/) {
  int none = 0;
  first_signal.compare_exchange_strong(none, number);
  // Our launcher may be repeating a signal that we got too. It counts its own.
  if (facts->si_pid == own_launcher) {
    return;
  }
  const Deadline::Clock::time_point now = Deadline::Clock::now();
  Deadline::Clock::time_point first;
  const bool is_first = first_signal_time.compare_exchange_strong(first, now);
  if (!is_first && now - first > signal_echo_time) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

pid_t find_launcher() {
  const std::string_view text = environment_variable(launcher_variable);
  pid_t id = -1;
  std::from_chars(text.data(), text.data() + text.size(), id);
  return id;
}

}  // namespace

SignalCatcher::SignalCatcher() {
  const std::scoped_lock lock(catchers_mutex);
  if (catchers++ > 0) {
    return;
  }
  own_launcher = find_launcher();
  for (std::size_t index = 0; index < caught_signals.size(); ++index) {
    sigaction(caught_signals[index], nullptr, &earlier_actions[index]);
    // A shell has its background jobs ignore Ctrl-C.
    if (earlier_actions[index].sa_handler != SIG_IGN) {
      struct sigaction action{};
      action.sa_sigaction = note_signal;
      // Go's threads have small stacks, and their own for signals. Were the signal blocked in its
      // handler, an echo would go to another thread, which in Julia is one that exits.
      action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK | SA_NODEFER;
      sigaction(caught_signals[index], &action, nullptr);
    }
  }
}

SignalCatcher::~SignalCatcher() {
  const std::scoped_lock lock(catchers_mutex);
  if (--catchers > 0) {
    return;
  }
  for (std::size_t index = 0; index < caught_signals.size(); ++index) {
    sigaction(caught_signals[index], &earlier_actions[index], nullptr);
  }
  first_signal = 0;
  first_signal_time = Deadline::Clock::time_point();
}

const std::atomic<int>& SignalCatcher::caught() { return first_signal; }

}  // namespace headrace::job
