#include "config/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <numeric>

namespace headrace::text {
namespace {

char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

}  // namespace

bool is_utf8(std::string_view bytes) {
  try {
    static_cast<void>(nlohmann::json(bytes).dump());
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

std::optional<std::string> unescaped(std::string_view escapes) {
  const auto parsed =
      nlohmann::json::parse(fmt::format("\"{}\"", escapes), nullptr, /*allow_exceptions=*/false);
  return parsed.is_string() ? std::optional(parsed.get<std::string>()) : std::nullopt;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::ranges::equal(left, right, {}, lower, lower);
}

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>({text.size(), 100, text.find_first_of("\r\n")});
  while (length > 0 && length < text.size() && continues_character(text[length])) {
    --length;
  }
  return fmt::format("\"{}{}\"", text.substr(0, length), length < text.size() ? "..." : "");
}

std::string alternatives(const std::vector<std::string_view>& words) {
  std::string text;
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (index > 0) {
      text += index + 1 == words.size() ? " or " : ", ";
    }
    text += words[index];
  }
  return text;
}

std::optional<double> to_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) {
    text.remove_prefix(1);
  }
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::size_t edit_distance(std::string_view left, std::string_view right) {
  // Three rows of the usual table: a swap looks back two.
  std::vector<std::size_t> older(right.size() + 1);
  std::vector<std::size_t> previous(right.size() + 1);
  std::vector<std::size_t> current(right.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  const auto same = [&](std::size_t row, std::size_t column) {
    return lower(left[row - 1]) == lower(right[column - 1]);
  };
  for (std::size_t row = 1; row <= left.size(); ++row) {
    older.swap(previous);
    previous.swap(current);
    current[0] = row;
    for (std::size_t column = 1; column <= right.size(); ++column) {
      const std::size_t changed = previous[column - 1] + (same(row, column) ? 0 : 1);
      current[column] = std::min({changed, previous[column] + 1, current[column - 1] + 1});
      if (row > 1 && column > 1 && same(row, column - 1) && same(row - 1, column)) {
        current[column] = std::min(current[column], older[column - 2] + 1);
      }
    }
  }
  return current.back();
}

}  // namespace headrace::text
