#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace headrace::hjson {

struct Position {
  int line = 1;
  int column = 1;  // In characters, not bytes.

  [[nodiscard]] Error error(std::string_view message) const {
    return fail(Code::config, "line {}, column {}: {}", line, column, message);
  }
};

// Hjson's spaces, comments and strings, taken off the front of a text.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  [[nodiscard]] Position position() const { return position_; }
  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] bool at(std::string_view text) const { return rest_.starts_with(text); }
  [[nodiscard]] bool at_quote() const { return at("\"") || at("'"); }

  // "expected `what`, but found" whatever is next.
  [[nodiscard]] Error expected(std::string_view what) const;

  bool take(std::string_view text);
  Status skip_spaces_and_comments();

  Result<std::string> quoted();
  Result<std::string> bare_name();
  Result<std::string> bare_value();

 private:
  std::string_view advance(std::size_t bytes);
  Result<std::string> bare(std::size_t length, std::string_view what);
  Result<std::string> block();
  Status append_escape(std::string& text);

  std::string_view rest_;
  Position position_;
};

}  // namespace headrace::hjson
