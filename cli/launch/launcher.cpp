#include "cli/launch/launcher.hpp"

#include <sys/random.h>

#include <algorithm>
#include <chrono>

#include "base/deadline.hpp"
#include "cli/failure.hpp"
#include "cli/interruption.hpp"
#include "cli/launch/process.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

// How long ranks that are told to end may take to tidy up.
constexpr Seconds grace{3};

// Holds back the signals that concern a launcher, so that it can take them one at a time.
class Signals {
 public:
  Signals() {
    // Were it ignored, the children's statuses would be thrown away.
    std::signal(SIGCHLD, SIG_DFL);
    sigemptyset(&held_);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP}) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_IGN) {  // As under nohup.
        sigaddset(&held_, number);
      }
    }
    pthread_sigmask(SIG_BLOCK, &held_, &original_);
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() { pthread_sigmask(SIG_SETMASK, &original_, nullptr); }

  [[nodiscard]] const sigset_t& original_mask() const { return original_; }

  [[nodiscard]] int next() const { return TEMP_FAILURE_RETRY(sigwaitinfo(&held_, nullptr)); }

  // -1 if none came in time.
  [[nodiscard]] int next(Deadline deadline) const {
    const auto wait = std::chrono::duration_cast<std::chrono::nanoseconds>(deadline.remaining());
    const timespec timeout{.tv_sec = wait.count() / std::nano::den,
                           .tv_nsec = wait.count() % std::nano::den};
    return TEMP_FAILURE_RETRY(sigtimedwait(&held_, nullptr, &timeout));
  }

 private:
  sigset_t held_{};
  sigset_t original_{};
};

using Ranks = std::vector<ProcessGroup>;

// Why a job ends early.
struct Stop {
  Ending ending;
  std::optional<std::size_t> rank;  // Or else it is the launcher that got the signal.
  std::string message;
};

Result<std::string> random_word() {
  std::array<std::uint64_t, 2> bits{};
  if (getrandom(bits.data(), sizeof bits, 0) != sizeof bits) {
    return fail(Code::unavailable, "cannot get random bytes: {}", describe_errno(errno));
  }
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

// Adds the variables of our own environment that `variables` does not set.
std::vector<std::string> inheriting(const std::vector<std::string>& variables) {
  std::vector<std::string> environment = variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    if (std::ranges::none_of(variables, [&](const auto& own) { return own.starts_with(name); })) {
      environment.emplace_back(inherited);
    }
  }
  return environment;
}

void send_to_all(const Ranks& ranks, int signal) {
  for (const ProcessGroup& rank : ranks) {
    rank.send(signal);
  }
}

bool all_ended(const Ranks& ranks) {
  return std::ranges::all_of(ranks, [](const auto& rank) { return rank.ending().has_value(); });
}

// A killed rank comes first: the others may have failed only because they lost it.
std::optional<Stop> find_failure(const Ranks& ranks) {
  std::optional<Stop> found;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<Ending> ending = ranks[rank].ending();
    if (ending && ending->by_signal) {
      return Stop{.ending = *ending, .rank = rank};
    }
    if (ending && !ending->is_success() && !found) {
      found = Stop{.ending = *ending, .rank = rank};
    }
  }
  return found;
}

bool any_ended(const Ranks& ranks) {
  return std::ranges::any_of(ranks, [](const auto& rank) { return rank.ending().has_value(); });
}

// Empty if the job is done without a failure.
std::optional<Stop> watch(const Ranks& ranks, const Signals& signals,
                          bool (*is_done)(const Ranks&)) {
  while (true) {
    const int signal = signals.next();
    if (signal == SIGTSTP) {
      // The terminal's signals do not reach the ranks, which have sessions of their own.
      send_to_all(ranks, SIGSTOP);
      std::raise(SIGSTOP);
      send_to_all(ranks, SIGCONT);
    } else if (signal != SIGCHLD) {
      return Stop{.ending = {.by_signal = true, .number = signal}};
    } else if (is_done(ranks) || find_failure(ranks)) {
      return find_failure(ranks);
    }
  }
}

// Until all have ended, the grace is over, or a Ctrl-C says to hurry.
void allow_grace(const Ranks& ranks, const Signals& signals) {
  const Deadline deadline = Deadline::after(grace);
  while (!all_ended(ranks) && signals.next(deadline) == SIGCHLD) {
  }
}

// Empty if every rank succeeds. Otherwise asks the rest to end.
std::optional<Stop> supervise_program(const Ranks& ranks, const Signals& signals) {
  std::optional<Stop> stop = watch(ranks, signals, all_ended);
  if (stop) {
    send_to_all(ranks, stop->rank ? SIGTERM : stop->ending.number);
    send_to_all(ranks, SIGCONT);
    allow_grace(ranks, signals);
  }
  return stop;
}

// Has the ranks save, and waits until one of them ends or a second signal comes.
void await_saving(const Ranks& ranks, int signal, const Signals& signals) {
  const Deadline end_of_echoes = Deadline::after(signal_echo_time);
  send_to_all(ranks, signal);
  send_to_all(ranks, SIGCONT);
  if (isatty(STDERR_FILENO) != 0) {
    print_to_stderr("note: saving when this step ends; press Ctrl-C again to stop at once\n");
  }
  std::optional<Stop> next = watch(ranks, signals, any_ended);
  while (next && !next->rank && asks_to_save(next->ending.number) && !end_of_echoes.passed()) {
    next = watch(ranks, signals, any_ended);
  }
}

// Whether a new attempt may do better. Bad input would recur, and whoever sent a signal meant it.
bool is_mishap(const Stop& stop) {
  if (!stop.rank) {
    return false;
  }
  const Ending& ending = stop.ending;
  return ending.by_signal ? !asks_to_save(ending.number) : ending.number == lost_rank_status;
}

// Empty if training succeeds. After a failure there is no grace: the ranks cannot save, and a
// frozen one must not wake to write anything.
std::optional<Stop> supervise_training(const Ranks& ranks, const Signals& signals) {
  std::optional<Stop> stop = watch(ranks, signals, any_ended);
  if (!stop) {
    // The ranks end with a barrier, so all is written, and losing one now does no harm.
    allow_grace(ranks, signals);
    stop = find_failure(ranks);
    const bool is_lost = stop && (stop->ending.status() == lost_rank_status ||
                                  stop->ending.status() == 128 + SIGKILL);
    return is_lost ? std::nullopt : stop;
  }
  if (!stop->rank && asks_to_save(stop->ending.number)) {
    await_saving(ranks, stop->ending.number, signals);
    // A crash must not pass for the signal's doing.
    if (std::optional<Stop> crash = find_failure(ranks);
        crash && crash->ending.by_signal && is_mishap(*crash)) {
      print_to_stderr(fmt::format("warning: rank {} was killed by {}\n", *crash->rank,
                                  describe_signal(crash->ending.number)));
    }
  }
  return stop;
}

std::string explain(const Stop& stop, const std::optional<std::string>& report) {
  if (!stop.rank) {
    // Ranks that have saved say so. Any other report is of the signal's consequences.
    const std::string stopped = describe_stop(stop.ending.number);
    return report && report->starts_with(stopped) ? *report : stopped;
  }
  if (stop.ending.by_signal) {
    return fmt::format("rank {} was killed by {}", *stop.rank, describe_signal(stop.ending.number));
  }
  return report.value_or(
      fmt::format("rank {} exited with status {}", *stop.rank, stop.ending.number));
}

// Empty if every rank succeeds. No rank outlives the call.
Result<std::optional<Stop>> attempt(int ranks, const std::vector<std::string>& command,
                                    bool ranks_save, const Signals& signals) {
  // The name of an abstract socket, which takes no port and leaves no file.
  const std::string address = "@headrace-" + TRY(random_word());
  const std::string secret = TRY(random_word());
  FailureReports reports = TRY(FailureReports::open());

  Ranks started;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<std::string> variables{fmt::format("HEADRACE_RANK={}", rank),
                                             fmt::format("HEADRACE_WORLD_SIZE={}", ranks),
                                             fmt::format("HEADRACE_ADDRESS={}", address),
                                             "HEADRACE_SECRET=" + secret, reports.variable()};
    started.push_back(TRY(ProcessGroup::start({.command = command,
                                               .environment = inheriting(variables),
                                               .inherited_descriptor = reports.descriptor(),
                                               .signal_mask = signals.original_mask()})));
  }

  std::optional<Stop> stop =
      ranks_save ? supervise_training(started, signals) : supervise_program(started, signals);
  started.clear();
  if (stop) {
    stop->message = explain(*stop, reports.take_first());
  }
  return stop;
}

}  // namespace

Result<int> launch(int ranks, std::vector<std::string> command, Recovery recovery) {
  const Signals signals;
  std::optional<Stop> stop = TRY(attempt(ranks, command, recovery.ranks_save, signals));
  command.emplace_back("--resume");
  for (std::int64_t restart = 1; stop && is_mishap(*stop) && restart <= recovery.restarts;
       ++restart) {
    print_to_stderr(
        fmt::format("warning: {}; restart {} of {}\n", stop->message, restart, recovery.restarts));
    stop = TRY(attempt(ranks, command, recovery.ranks_save, signals));
  }
  if (!stop) {
    return 0;
  }
  report_failure(stop->message);
  if (!stop->rank) {
    // Dying of the signal, once it is no longer held, tells a calling shell to stop too.
    std::raise(stop->ending.number);
  }
  return stop->ending.status();
}

}  // namespace headrace::cli
