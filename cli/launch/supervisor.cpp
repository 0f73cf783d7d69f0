#include "cli/launch/supervisor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/launching.hpp"
#include "cli/launch/failure.hpp"
#include "cli/launch/stragglers.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

// Without --grace. Nobody may be there to send a second signal, and a failed job must end.
constexpr Seconds grace_after_failure{30};

// For the ranks of `train` to exit, once all is written.
constexpr Seconds time_to_exit{3};

// Whether that is how a process ends that was sent `signal`.
bool is_answer_to(int signal, Ending ending) { return ending.status() == 128 + signal; }

// A wrapper, such as a script, exits with 128 + S when signal S has killed its program.
bool tells_of_mishap(Ending ending) {
  const int signal = ending.status() - 128;
  return ending.status() == lost_rank_status ||
         (signal > 0 && signal <= SIGSYS && !asks_to_save(signal));
}

// A killed rank comes first: the others may have failed only because they lost it.
std::optional<Stop> find_failure(const Ranks& ranks, std::optional<int> signal_sent = {}) {
  std::optional<Stop> found;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<Ending> ending = ranks[rank].ending();
    if (!ending || ending->is_success() || (signal_sent && is_answer_to(*signal_sent, *ending))) {
      continue;
    }
    if (!found || (ending->by_signal && !found->ending.by_signal)) {
      found = Stop{.cause = Stop::Cause::rank,
                   .ending = *ending,
                   .rank = rank,
                   .is_mishap = tells_of_mishap(*ending)};
    }
  }
  return found;
}

// Those with any process left.
std::set<std::size_t> unfinished(const Ranks& ranks) {
  std::set<std::size_t> found;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (!ranks[rank].has_ended()) {
      found.insert(rank);
    }
  }
  for (const Member& member : living_members(ranks)) {
    found.insert(member.rank);
  }
  return found;
}

// "rank 2", "ranks 0, 2" or "all 4 ranks".
std::string name_ranks(const std::set<std::size_t>& some, const Ranks& all) {
  if (some.size() > 1 && some.size() == all.size()) {
    return fmt::format("all {} ranks", all.size());
  }
  return fmt::format("{} {}", some.size() == 1 ? "rank" : "ranks", fmt::join(some, ", "));
}

std::string describe_killing(const std::set<std::size_t>& killed, const Ranks& ranks,
                             std::string_view when) {
  return fmt::format("killed {} {}, so a save may be unfinished", name_ranks(killed, ranks), when);
}

// A crash or a failed save must not pass for the signal's doing.
void note_failure_after_signal(const Ranks& ranks, Stop& stop) {
  const int signal = stop.ending.number;
  const std::optional<Stop> failure = find_failure(ranks, signal);
  if (!failure) {
    return;
  }
  const bool may_have_lost_a_peer = std::ranges::any_of(ranks, [signal](const ProcessGroup& rank) {
    const std::optional<Ending> ending = rank.ending();
    return ending && ending->by_signal && is_answer_to(signal, *ending);
  });
  const bool was_killed = failure->ending.by_signal;
  if (was_killed || !may_have_lost_a_peer) {
    stop.sequel = "then " + describe_failure(failure->rank, failure->ending);
    stop.cut_short = was_killed;
  }
}

}  // namespace

bool Stop::is_meant() const {
  return cause == Cause::signal || is_answer_to(SIGINT, ending) || is_answer_to(SIGTERM, ending);
}

std::string describe_failure(std::size_t rank, Ending ending) {
  return ending.by_signal
             ? fmt::format("rank {} was killed by {}", rank, describe_signal(ending.number))
             : fmt::format("rank {} exited with status {}", rank, ending.number);
}

std::string Supervisor::Event::describe() const {
  if (kind == Kind::signal) {
    return "on " + describe_signal(signal);
  }
  return kind == Kind::freeze ? "on finding every rank frozen" : "when the --grace ran out";
}

Supervisor::Supervisor(const Ranks& ranks, const Signals& signals, const Recovery& recovery)
    : ranks_(ranks),
      signals_(signals),
      recovery_(recovery),
      freeze_detector_(Seconds(recovery.patience_seconds)) {}

std::optional<Stop> Supervisor::run() {
  return recovery_.ranks_save ? supervise_training() : supervise_program();
}

std::optional<Stop> Supervisor::supervise_program() {
  std::optional<Stop> stop =
      watch([this] { return std::ranges::all_of(ranks_, &ProcessGroup::has_ended); });
  if (!stop) {
    return stop;
  }
  // Any program exits as it likes when it has lost a peer, so look at what became of the others.
  const bool may_have_lost_a_peer = stop->cause == Stop::Cause::rank && !stop->is_meant();
  if (may_have_lost_a_peer && std::ranges::any_of(living_members(ranks_), &Member::is_stopped)) {
    stop->is_mishap = true;
  }
  const bool was_interrupted = wind_down(*stop);
  for (const ProcessGroup& rank : ranks_) {
    const std::optional<Ending> ending = rank.ending();
    stop->is_mishap |= may_have_lost_a_peer && ending && ending->status() == 128 + SIGKILL;
  }
  stop->is_mishap &= !was_interrupted;
  return stop;
}

// Asks the ranks to end, and waits for them, since they may be saving. Says whether a signal has
// cut that short.
bool Supervisor::wind_down(Stop& stop) {
  const bool is_signal = stop.cause == Stop::Cause::signal;
  std::optional<double> grace = recovery_.grace_seconds;
  if (!grace && !stop.is_meant()) {
    grace = grace_after_failure.count();
  }
  const std::optional<Deadline> deadline =
      grace ? std::optional(Deadline::after(Seconds(*grace))) : std::nullopt;

  const int signal = is_signal ? stop.ending.number : SIGTERM;
  Stragglers stragglers(ranks_, signal);
  const Condition are_gone = [&] { return stragglers.are_gone(); };
  ask_to_end(signal);

  // Ranks that end promptly need no note, least of all in a log.
  const Deadline time_for_note = Deadline::after(Seconds(isatty(STDERR_FILENO) != 0 ? 0.5 : 3));
  const bool is_brief = deadline && *deadline < time_for_note;
  std::optional<Event> event = wait_for(are_gone, is_brief ? deadline : time_for_note);
  if (event && event->kind == Event::Kind::timeout && !is_brief) {
    print_to_stderr(fmt::format("note: waiting {}for {} to end; Ctrl-C or another signal kills\n",
                                grace ? fmt::format("up to {:g} s ", *grace) : "",
                                name_ranks(unfinished(ranks_), ranks_)));
    event = wait_for(are_gone, deadline);
  }

  const std::set<std::size_t> left = unfinished(ranks_);
  if (event && !left.empty()) {
    stop.sequel = describe_killing(left, ranks_, event->describe());
    stop.cut_short = true;
  } else if (is_signal) {
    note_failure_after_signal(ranks_, stop);
  }
  return event && event->kind == Event::Kind::signal;
}

// After a rank's failure there is no grace: the rest cannot save, and a frozen one must not wake to
// write anything.
std::optional<Stop> Supervisor::supervise_training() {
  std::optional<Stop> stop =
      watch([this] { return std::ranges::any_of(ranks_, &ProcessGroup::has_ended); });
  if (!stop) {
    // The ranks end with a barrier, so all is written, and losing one now does no harm.
    wait_for([this] { return std::ranges::all_of(ranks_, &ProcessGroup::has_ended); },
             Deadline::after(time_to_exit));
    stop = find_failure(ranks_);
    const bool is_lost = stop && (stop->ending.status() == lost_rank_status ||
                                  stop->ending.status() == 128 + SIGKILL);
    return is_lost ? std::nullopt : stop;
  }
  const bool is_request = stop->cause == Stop::Cause::signal && asks_to_save(stop->ending.number);
  if (is_request || stop->cause == Stop::Cause::freeze) {
    await_saving(*stop);
  }
  return stop;
}

// Has the ranks save, and waits until one of them ends or a second signal comes.
void Supervisor::await_saving(Stop& stop) {
  const int signal = stop.cause == Stop::Cause::signal ? stop.ending.number : SIGTERM;
  ask_to_end(signal);
  if (isatty(STDERR_FILENO) != 0) {
    print_to_stderr("note: saving when this step ends; press Ctrl-C again to stop at once\n");
  }
  const std::optional<Event> event =
      wait_for([this] { return std::ranges::any_of(ranks_, &ProcessGroup::has_ended); });
  if (event) {
    const std::string killing = describe_killing(unfinished(ranks_), ranks_, event->describe());
    print_to_stderr(fmt::format("warning: {}\n", killing));
    if (event->kind == Event::Kind::signal && stop.cause == Stop::Cause::freeze) {
      // Whoever sent it wants no restart.
      stop = {.cause = Stop::Cause::signal, .ending = {.by_signal = true, .number = event->signal}};
    }
    return;
  }
  // A crash must not pass for the signal's doing.
  const std::optional<Stop> crash = find_failure(ranks_);
  if (crash && crash->ending.by_signal && !asks_to_save(crash->ending.number)) {
    print_to_stderr(fmt::format("warning: {}\n", describe_failure(crash->rank, crash->ending)));
  }
}

// Empty if the job is done without a failure.
std::optional<Stop> Supervisor::watch(const Condition& is_done) {
  const std::optional<Event> event =
      wait_for([&] { return is_done() || find_failure(ranks_).has_value(); });
  if (!event) {
    return find_failure(ranks_);
  }
  if (event->kind == Event::Kind::freeze) {
    return Stop{
        .cause = Stop::Cause::freeze, .ending = {.number = lost_rank_status}, .is_mishap = true};
  }
  return Stop{.cause = Stop::Cause::signal, .ending = {.by_signal = true, .number = event->signal}};
}

// Empty once the condition holds.
std::optional<Supervisor::Event> Supervisor::wait_for(const Condition& condition,
                                                      std::optional<Deadline> deadline) {
  // A signal that is waiting comes first: ranks that have ended may have been sent it too.
  Deadline wake_up = Deadline::after(Seconds::zero());
  while (true) {
    const std::optional<int> signal = signals_.next(wake_up);
    if (signal == SIGTSTP) {
      // The terminal's signals do not reach the ranks, which have sessions of their own.
      send_to_all(ranks_, SIGSTOP);
      std::raise(SIGSTOP);
      send_to_all(ranks_, SIGCONT);
    } else if (signal && signal != SIGCHLD && end_of_echoes_.passed()) {
      return Event{.kind = Event::Kind::signal, .signal = *signal};
    }
    if (condition()) {
      return std::nullopt;
    }
    if (deadline && deadline->passed()) {
      return Event{.kind = Event::Kind::timeout};
    }
    if (freeze_detector_.next_look().passed() && freeze_detector_.look(ranks_)) {
      return Event{.kind = Event::Kind::freeze};
    }
    wake_up = std::min(freeze_detector_.next_look(), Deadline::after(longest_sleep_));
    wake_up = std::min(wake_up, deadline.value_or(wake_up));
  }
}

void Supervisor::ask_to_end(int signal) {
  send_to_all(ranks_, signal);
  send_to_all(ranks_, SIGCONT);
  end_of_echoes_ = Deadline::after(signal_echo_time);
  longest_sleep_ = Seconds(0.1);  // No signal tells of what our children's children do.
}

}  // namespace headrace::cli
