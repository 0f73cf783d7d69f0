#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/result.hpp"

namespace headrace::cli {

// How a process ended.
struct Ending {
  bool by_signal = false;
  int number = 0;  // The signal, or the exit status.

  [[nodiscard]] bool is_success() const { return !by_signal && number == 0; }

  // As a shell would give it.
  [[nodiscard]] int status() const { return by_signal ? 128 + number : number; }
};

// For example "signal 9 (Killed)".
[[nodiscard]] std::string describe_signal(int number);

// How the message of a job that was told to end begins.
[[nodiscard]] std::string describe_stop(int signal);

// A child process and whatever it starts. None of them outlives this object, even if our own
// process is killed.
class ProcessGroup {
 public:
  struct Recipe {
    std::vector<std::string> command;
    std::vector<std::string> environment;  // NAME=VALUE
    std::vector<int> inherited_descriptors;
    sigset_t signal_mask{};
  };

  static Result<ProcessGroup> start(Recipe recipe);

  ProcessGroup(ProcessGroup&& other) noexcept;
  ProcessGroup& operator=(ProcessGroup&&) = delete;
  ~ProcessGroup();

  [[nodiscard]] pid_t id() const { return leader_; }

  // Of the child itself. Empty while it runs.
  [[nodiscard]] std::optional<Ending> ending() const;
  [[nodiscard]] bool has_ended() const { return ending().has_value(); }

  void send(int signal) const;

 private:
  ProcessGroup(pid_t leader, Descriptor lifeline)
      : leader_(leader), lifeline_(std::move(lifeline)) {}

  pid_t leader_;  // Reaped only at the end, so that its number cannot pass to a stranger.
  Descriptor lifeline_;
};

using Ranks = std::vector<ProcessGroup>;

void send_to_all(const Ranks& ranks, int signal);

// Adds the variables of our own environment that `variables` does not set.
[[nodiscard]] std::vector<std::string> inheriting(const std::vector<std::string>& variables);

}  // namespace headrace::cli
