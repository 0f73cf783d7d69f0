#include "config/hjson.hpp"

#include <algorithm>

#include "config/scanner.hpp"
#include "config/text.hpp"

namespace headrace::hjson {
namespace {

// "None" is what Python prints.
Node unquoted(std::string_view text) {
  if (text == "null" || text == "None") {
    return {};
  }
  return {.kind = Node::Kind::scalar, .text = std::string(text)};
}

class Parser {
 public:
  explicit Parser(std::string_view text) : scanner_(text) {}

  Result<Node> document() {
    TRY(scanner_.skip_spaces_and_comments());
    if (scanner_.at_end()) {
      return fail(Code::config, "there are no settings in it, not even {{}}");
    }
    if (scanner_.at("{")) {
      return lone_value();
    }
    if (scanner_.at("[")) {
      return scanner_.expected("an object of settings");
    }
    // Hjson lets the outermost braces be left out.
    return container(Node::Kind::object, "", 1);
  }

  Result<Node> lone_value() {
    Node node = TRY(value(0));
    TRY(scanner_.skip_spaces_and_comments());
    if (!scanner_.at_end()) {
      return scanner_.expected("nothing more");
    }
    return node;
  }

 private:
  Result<Node> value(int depth) {
    if (++values_ > max_values) {
      return scanner_.position().error(fmt::format("over the limit of {} values", max_values));
    }
    if (scanner_.at("{")) {
      return container(Node::Kind::object, "}", depth + 1);
    }
    if (scanner_.at("[")) {
      return container(Node::Kind::list, "]", depth + 1);
    }
    if (scanner_.at_quote()) {
      std::string text = TRY(scanner_.quoted());
      return Node{.kind = Node::Kind::scalar, .text = std::move(text)};
    }
    return unquoted(TRY(scanner_.bare_value()));
  }

  // With no `closer`, it has no brackets and ends with the text.
  Result<Node> container(Node::Kind kind, std::string_view closer, int depth) {
    const Position start = scanner_.position();
    if (depth > max_depth) {
      return start.error(fmt::format("nested deeper than the limit of {} levels", max_depth));
    }
    if (!closer.empty()) {
      scanner_.take(kind == Node::Kind::object ? "{" : "[");
    }
    Node node{.kind = kind};
    bool separated = true;
    while (true) {
      TRY(scanner_.skip_spaces_and_comments());
      if (closer.empty() ? scanner_.at_end() : scanner_.take(closer)) {
        return node;
      }
      if (scanner_.at_end()) {
        return scanner_.expected(fmt::format("the '{}' that closes line {}, column {}", closer,
                                             start.line, start.column));
      }
      if (!separated) {
        return scanner_.expected(closer.empty() ? "','" : fmt::format("',' or '{}'", closer));
      }
      const Position place = scanner_.position();
      Node child = TRY(kind == Node::Kind::object ? member(node, depth) : value(depth));
      child.line = place.line;
      child.column = place.column;
      node.children.push_back(std::move(child));
      separated = TRY(separator());
    }
  }

  // A new line serves as a comma.
  Result<bool> separator() {
    const int line = scanner_.position().line;
    TRY(scanner_.skip_spaces_and_comments());
    return scanner_.take(",") || scanner_.position().line > line;
  }

  Result<Node> member(const Node& object, int depth) {
    const Position start = scanner_.position();
    std::string name = TRY(scanner_.at_quote() ? scanner_.quoted() : scanner_.bare_name());
    const auto earlier = std::ranges::find(object.children, name, &Node::name);
    if (earlier != object.children.end()) {
      return start.error(
          fmt::format("{} is given twice, first on line {}", text::excerpt(name), earlier->line));
    }
    TRY(scanner_.skip_spaces_and_comments());
    if (!scanner_.take(":")) {
      return scanner_.expected(fmt::format("':' after the key {}", text::excerpt(name)));
    }
    TRY(scanner_.skip_spaces_and_comments());
    Node node = TRY(value(depth));
    node.name = std::move(name);
    return node;
  }

  Scanner scanner_;
  int values_ = 0;
};

Status check_size(std::string_view text) {
  if (text.size() > max_bytes) {
    return fail(Code::config, "the text is longer than the limit of {} bytes", max_bytes);
  }
  return {};
}

}  // namespace

Result<Node> parse_document(std::string_view text) {
  TRY(check_size(text));
  if (text.find('\0') != std::string_view::npos) {
    return fail(Code::config,
                "it has zero bytes, as UTF-16, UTF-32 and binary data do; save a config as UTF-8");
  }
  constexpr std::string_view byte_order_mark = "\ufeff";
  while (text.starts_with(byte_order_mark)) {
    text.remove_prefix(byte_order_mark.size());
  }
  return Parser(text).document();
}

Result<Node> parse_value(std::string_view text) {
  TRY(check_size(text));
  text = text::trimmed(text);
  if (text.find_first_of("\"'[{") == 0) {
    return Parser(text).lone_value();
  }
  return unquoted(text);
}

}  // namespace headrace::hjson
