#include "cli/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "cli/launch/process.hpp"

namespace headrace::cli {
bool is_capable_terminal() {
  return isatty(STDOUT_FILENO) != 0 && environment_variable("TERM") != "dumb";
}

bool wants_colour() { return is_capable_terminal() && environment_variable("NO_COLOR").empty(); }

int terminal_columns() {
  constexpr int usual = 80;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : usual;
}

Status print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
      std::fflush(stdout) == EOF) {
    return fail(Code::file, "cannot write the result: {}", describe_errno(errno));
  }
  return {};
}

void print_to_stderr(const std::string& lines) {
  if (!lines.empty()) {
    // A progress bar may be on the same line of the same screen; it is soon drawn again.
    const bool is_screen = isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb";
    std::fputs(fmt::format("{}{}", is_screen ? clear_line : "", lines).c_str(), stderr);
  }
}

void print_note(const std::string& note) { print_to_stderr("note: " + note + "\n"); }

}  // namespace headrace::cli
