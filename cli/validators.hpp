// Checks of flags' values.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>

namespace headrace::cli {

constexpr std::int64_t most_restarts = 1'000'000;

// CLI11's own range check words its complaint poorly, and reads 010 as eight.
inline CLI::Validator count_up_to(std::int64_t most, std::int64_t least = 1) {
  const auto complain = [most, least](const std::string& text) -> std::string {
    std::int64_t count = 0;
    std::from_chars(text.data(), text.data() + text.size(), count);
    if (count >= least && count <= most && std::to_string(count) == text) {
      return "";
    }
    return fmt::format("\"{}\" is not a whole number from {} to {}", text, least, most);
  };
  return {complain, ""};
}

inline CLI::Validator duration_in_seconds() {
  const auto complain = [](const std::string& text) -> std::string {
    double seconds = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result read = std::from_chars(text.data(), end, seconds);
    if (read.ec == std::errc() && read.ptr == end && std::isfinite(seconds) && seconds >= 0) {
      return "";
    }
    return fmt::format("\"{}\" is not a number of seconds, 0 or more", text);
  };
  return {complain, ""};
}

}  // namespace headrace::cli
