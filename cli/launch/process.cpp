#include "cli/launch/process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>

namespace headrace::cli {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

// Has the kernel kill this process's group when the pipe's other end closes. A parent-death signal
// alone would miss grandchildren, such as the program behind a wrapper script.
bool hold_lifeline(int lifeline, pid_t parent) {
  return setsid() > 0 && fcntl(lifeline, F_SETFD, 0) == 0 &&
         fcntl(lifeline, F_SETOWN, -getpid()) == 0 && fcntl(lifeline, F_SETSIG, SIGKILL) == 0 &&
         fcntl(lifeline, F_SETFL, O_ASYNC) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
         getppid() == parent;
}

}  // namespace

std::string describe_signal(int number) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's keeps its text for each thread.
  return fmt::format("signal {} ({})", number, strsignal(number));
}

std::string describe_stop(int signal) { return "stopped by " + describe_signal(signal); }

Result<ProcessGroup> ProcessGroup::start(Recipe recipe) {
  const std::vector<char*> command = null_terminated(recipe.command);
  const std::vector<char*> environment = null_terminated(recipe.environment);
  Pipe lifeline = TRY(Pipe::open());
  Pipe verdict = TRY(Pipe::open());  // Closed by a successful exec, or else carries errno.

  // Makes orphaned grandchildren ours, so that we can wait until they are gone.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) {
    return fail(Code::unavailable, "cannot start a process: {}", describe_errno(errno));
  }
  if (child == 0) {
    if (hold_lifeline(lifeline.reader.number(), parent)) {
      for (const int descriptor : recipe.inherited_descriptors) {
        fcntl(descriptor, F_SETFD, 0);
      }
      pthread_sigmask(SIG_SETMASK, &recipe.signal_mask, nullptr);
      execvpe(command[0], command.data(), environment.data());
    }
    const int cause = errno;
    _exit(write(verdict.writer.number(), &cause, sizeof cause) > 0 ? 1 : 2);
  }

  ProcessGroup group(child, std::move(lifeline.writer));
  verdict.writer = Descriptor();
  int cause = 0;
  if (TEMP_FAILURE_RETRY(read(verdict.reader.number(), &cause, sizeof cause)) > 0) {
    return fail(Code::unavailable, "cannot run {}: {}", recipe.command[0], describe_errno(cause));
  }
  return group;
}

ProcessGroup::ProcessGroup(ProcessGroup&& other) noexcept
    : leader_(std::exchange(other.leader_, 0)), lifeline_(std::move(other.lifeline_)) {}

ProcessGroup::~ProcessGroup() {
  if (leader_ == 0) {
    return;
  }
  send(SIGKILL);
  while (TEMP_FAILURE_RETRY(waitpid(-leader_, nullptr, 0)) > 0) {
  }
}

std::optional<Ending> ProcessGroup::ending() const {
  siginfo_t facts{};
  waitid(P_PID, static_cast<id_t>(leader_), &facts, WEXITED | WNOHANG | WNOWAIT);
  if (facts.si_pid == 0) {
    return std::nullopt;
  }
  return Ending{.by_signal = facts.si_code != CLD_EXITED, .number = facts.si_status};
}

void ProcessGroup::send(int signal) const { killpg(leader_, signal); }

void send_to_all(const Ranks& ranks, int signal) {
  for (const ProcessGroup& rank : ranks) {
    rank.send(signal);
  }
}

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

}  // namespace headrace::cli
