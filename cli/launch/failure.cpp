#include "cli/launch/failure.hpp"

#include <charconv>
#include <climits>

#include "cli/launch/process.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

// LAUNCHER_PID:DESCRIPTOR. The descriptor means nothing to a grandchild that inherits the variable.
constexpr const char* variable_name = "HEADRACE_FAILURE_PIPE";

std::optional<int> launcher_pipe() {
  const std::string_view text = environment_variable(variable_name);
  const std::string prefix = fmt::format("{}:", getppid());
  int descriptor = -1;
  if (text.starts_with(prefix)) {
    std::from_chars(text.data() + prefix.size(), text.data() + text.size(), descriptor);
  }
  return descriptor < 0 ? std::nullopt : std::optional(descriptor);
}

}  // namespace

Result<FailureReports> FailureReports::open() {
  return FailureReports(TRY(Pipe::open(O_NONBLOCK)));
}

std::string FailureReports::variable() const {
  return fmt::format("{}={}:{}", variable_name, getpid(), descriptor());
}

std::optional<std::string> FailureReports::take_first() {
  std::array<char, PIPE_BUF + 1> text{};
  if (read(pipe_.reader.number(), text.data(), PIPE_BUF) <= 0) {
    return std::nullopt;
  }
  return text.data();
}

bool has_own_launcher() { return launcher_pipe().has_value(); }

void report_failure(std::string_view message) {
  if (const std::optional<int> pipe = launcher_pipe()) {
    // A write of this size is never mixed with another's. The final zero ends the report.
    const std::string report(message.substr(0, PIPE_BUF - 1));
    if (write(*pipe, report.c_str(), report.size() + 1) > 0 || errno == EAGAIN) {
      return;
    }
  }
  print_to_stderr(fmt::format("headrace: {}\n", message));
}

}  // namespace headrace::cli
