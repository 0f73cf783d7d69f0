#include "cli/launch/launcher.hpp"

#include <sys/random.h>

#include <algorithm>

#include "base/launching.hpp"
#include "base/open_files.hpp"
#include "cli/launch/failure.hpp"
#include "cli/launch/supervisor.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

// How an attempt has failed.
struct Outcome {
  Stop stop;
  std::string message;
};

Result<std::string> random_word() {
  std::array<std::uint64_t, 2> bits{};
  if (getrandom(bits.data(), sizeof bits, 0) != sizeof bits) {
    return fail(Code::unavailable, "cannot get random bytes: {}", describe_errno(errno));
  }
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

std::string explain_cause(const Stop& stop, const std::optional<std::string>& report,
                          const Recovery& recovery) {
  // Ranks that have saved say so. Any other report is of a signal's consequences.
  const auto has_saved_on = [&](int signal) {
    return report && report->starts_with(describe_stop(signal));
  };
  if (stop.cause == Stop::Cause::signal) {
    return has_saved_on(stop.ending.number) ? *report : describe_stop(stop.ending.number);
  }
  if (stop.cause == Stop::Cause::freeze) {
    return fmt::format("every rank was frozen for {:g} s, as by SIGSTOP{}",
                       recovery.patience_seconds,
                       has_saved_on(SIGTERM) ? "; they were woken, and " + *report : "");
  }
  return report && !stop.ending.by_signal ? *report : describe_failure(stop.rank, stop.ending);
}

// Empty if every rank succeeds. No rank outlives the call.
Result<std::optional<Outcome>> attempt(int ranks, const std::vector<std::string>& command,
                                       const Recovery& recovery, const Signals& signals,
                                       const std::string& launch_word, std::int64_t restarts) {
  // The name of an abstract socket, which takes no port and leaves no file.
  const std::string address = "@headrace-" + TRY(random_word());
  const std::string secret = TRY(random_word());
  FailureReports reports = TRY(FailureReports::open());

  Ranks started;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<std::string> variables{fmt::format("HEADRACE_RANK={}", rank),
                                             fmt::format("HEADRACE_WORLD_SIZE={}", ranks),
                                             fmt::format("HEADRACE_ADDRESS={}", address),
                                             "HEADRACE_SECRET=" + secret,
                                             reports.variable(),
                                             fmt::format("{}={}", launcher_variable, getpid()),
                                             fmt::format("{}={}", launch_variable, launch_word),
                                             fmt::format("{}={}", restarts_variable, restarts)};
    started.push_back(TRY(ProcessGroup::start({.command = command,
                                               .environment = inheriting(variables),
                                               .inherited_descriptors = {reports.descriptor()},
                                               .signal_mask = signals.original_mask()})));
  }

  const std::optional<Stop> stop = Supervisor(started, signals, recovery).run();
  started.clear();
  if (!stop) {
    return std::nullopt;
  }
  std::string message = explain_cause(*stop, reports.take_first(), recovery);
  if (!stop->sequel.empty()) {
    message += "; " + stop->sequel;
  }
  return Outcome{.stop = *stop, .message = std::move(message)};
}

// Gives the status to exit with.
int conclude(const Outcome& outcome) {
  report_failure(outcome.message);
  const Stop& stop = outcome.stop;
  if (stop.is_meant() && stop.cut_short) {
    return 128 + SIGKILL;  // The signal's own status would tell of a clean stop.
  }
  if (stop.cause == Stop::Cause::signal) {
    // Dying of the signal, once it is no longer held, tells a calling shell to stop too.
    std::raise(stop.ending.number);
  }
  return stop.ending.status();
}

}  // namespace

Result<int> launch(int ranks, std::vector<std::string> command, Recovery recovery) {
  // Beside a pipe to each rank. The ranks inherit the limit, and one that is alone checks no more.
  constexpr std::size_t other_files = 16;
  TRY(allow_open_files_for_job(ranks, other_files + ranks));

  const Signals signals;
  const std::string word = TRY(random_word());
  std::optional<Outcome> failed = TRY(attempt(ranks, command, recovery, signals, word, 0));
  if (recovery.ranks_save) {
    command.emplace_back("--resume");
  }
  for (std::int64_t restart = 1; failed && failed->stop.is_mishap && restart <= recovery.restarts;
       ++restart) {
    print_to_stderr(fmt::format("warning: {}; restart {} of {}\n", failed->message, restart,
                                recovery.restarts));
    failed = TRY(attempt(ranks, command, recovery, signals, word, restart));
  }
  return failed ? conclude(*failed) : 0;
}

}  // namespace headrace::cli
