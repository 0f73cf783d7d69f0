#include "config/scanner.hpp"

#include <algorithm>
#include <array>

#include "config/text.hpp"

namespace headrace::hjson {
namespace {

// Text copied from a web page or a word processor brings these along.
constexpr std::string_view no_break_space = "\u00a0";
constexpr std::array<std::string_view, 4> curly_quotes = {"\u201c", "\u201d", "\u2018", "\u2019"};

constexpr std::string_view spaces = " \t\r\n";
constexpr std::string_view line_ends = "\r\n";

bool begins_comment(std::string_view text) {
  return text.starts_with('#') || text.starts_with("//") || text.starts_with("/*");
}

bool is_literal(std::string_view word) {
  return text::to_number(word) || word == "true" || word == "false" || word == "null";
}

Result<std::string> checked(std::string_view text, Position start) {
  if (!text::is_utf8(text)) {
    return start.error("this text is not UTF-8 (Latin-1 or Windows-1252?); save it as UTF-8");
  }
  return std::string(text);
}

}  // namespace

Error Scanner::expected(std::string_view what) const {
  const std::string_view next = rest_.substr(0, rest_.find_first_of(line_ends));
  std::string found = text::excerpt(next);
  if (next.empty()) {
    found = at_end() ? "the end of the text" : "the end of the line";
  } else if (!text::is_utf8(next)) {
    found = "bytes that are not UTF-8";
  }
  return position_.error(fmt::format("expected {}, but found {}", what, found));
}

std::string_view Scanner::advance(std::size_t bytes) {
  const std::string_view passed = rest_.substr(0, bytes);
  for (const char byte : passed) {
    rest_.remove_prefix(1);
    if (byte == '\n' || (byte == '\r' && !at("\n"))) {
      position_ = {.line = position_.line + 1};
    } else if ((static_cast<unsigned char>(byte) & 0xc0U) != 0x80U) {
      ++position_.column;
    }
  }
  return passed;
}

bool Scanner::take(std::string_view text) {
  if (!at(text)) {
    return false;
  }
  advance(text.size());
  return true;
}

Status Scanner::skip_spaces_and_comments() {
  while (true) {
    advance(rest_.find_first_not_of(spaces));
    if (at("/*")) {
      const std::size_t end = rest_.find("*/", 2);
      if (end == std::string_view::npos) {
        return position_.error("this comment is never closed");
      }
      advance(end + 2);
    } else if (begins_comment(rest_)) {
      advance(rest_.find_first_of(line_ends));
    } else if (!take(no_break_space)) {
      return {};
    }
  }
}

Result<std::string> Scanner::quoted() {
  if (at("'''")) {
    return block();
  }
  const Position start = position_;
  const std::string_view quote = advance(1);
  std::string text;
  while (!take(quote)) {
    if (at_end() || at("\n") || at("\r")) {
      return start.error("this string is not closed on its line");
    }
    if (at("\\")) {
      TRY(append_escape(text));
    } else {
      text += advance(1);
    }
  }
  return checked(text, start);
}

// A string between triple quotes, without the space around it.
Result<std::string> Scanner::block() {
  const Position start = position_;
  advance(3);
  const std::string_view text = advance(rest_.find("'''"));
  if (!take("'''")) {
    return start.error("this string is never closed");
  }
  return checked(text::trimmed(text), start);
}

Status Scanner::append_escape(std::string& text) {
  constexpr std::string_view letters = "\"'\\/bfnrt";
  constexpr std::string_view meanings = "\"'\\/\b\f\n\r\t";
  const Position start = position_;
  if (!at("\\u")) {
    const std::size_t index = rest_.size() > 1 ? letters.find(rest_[1]) : std::string_view::npos;
    if (index == std::string_view::npos) {
      return start.error("unknown escape; write a backslash twice");
    }
    advance(2);
    text += meanings[index];
    return {};
  }
  // A character may take two of these escapes, so a whole run is read at once.
  std::string escapes;
  while (at("\\u")) {
    const std::string_view digits = rest_.substr(2, 4);
    if (digits.size() < 4 ||
        digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) {
      return position_.error("\\u needs four hexadecimal digits; write a backslash twice");
    }
    escapes += advance(6);
  }
  const std::optional<std::string> characters = text::unescaped(escapes);
  if (!characters || characters->find('\0') != std::string::npos) {
    return start.error("this escape is not a character that text may hold");
  }
  text += *characters;
  return {};
}

Result<std::string> Scanner::bare(std::size_t length, std::string_view what) {
  const Position start = position_;
  if (length == 0) {
    return expected(what);
  }
  if (std::ranges::any_of(curly_quotes, [&](std::string_view quote) { return at(quote); })) {
    return start.error("this is a curly quote; use straight ones");
  }
  return checked(text::trimmed(advance(length)), start);
}

Result<std::string> Scanner::bare_name() {
  return bare(std::min(rest_.find_first_of(" \t\r\n,:[]{}\"="), rest_.size()), "a key");
}

// Hjson lets an unquoted string run to the end of its line, so that `type: Adam,` and
// `type: Adam  # fast` do not say Adam. Here it ends where its writer thought that it did.
Result<std::string> Scanner::bare_value() {
  std::size_t length = 0;
  bool in_first_word = true;
  for (; length < rest_.size(); ++length) {
    const std::string_view next = rest_.substr(length);
    if (std::string_view("\r\n,[]{}\"").find(next.front()) != std::string_view::npos) {
      break;
    }
    const bool space = next.front() == ' ' || next.front() == '\t';
    if (space && begins_comment(next.substr(1))) {
      break;
    }
    if (in_first_word && (space || begins_comment(next) || next.starts_with(no_break_space))) {
      if (is_literal(rest_.substr(0, length))) {
        break;
      }
      in_first_word = false;
    }
  }
  return bare(at(":") ? 0 : length, "a value");
}

}  // namespace headrace::hjson
