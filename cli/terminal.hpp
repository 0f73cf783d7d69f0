// What the screen can show.
#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace headrace::cli {

constexpr std::string_view clear_line = "\r\033[K";

// Whether standard output is a terminal that understands control codes.
[[nodiscard]] bool is_capable_terminal();

// Whether it is, and the user has not set NO_COLOR.
[[nodiscard]] bool wants_colour();

[[nodiscard]] int terminal_columns();

// To standard output, at once.
Status print_result(std::string_view text);

// Such as notes and warnings, which end with their newline.
void print_to_stderr(const std::string& lines);

void print_note(const std::string& note);

}  // namespace headrace::cli
