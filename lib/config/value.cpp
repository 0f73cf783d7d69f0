#include "config/value.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "config/text.hpp"

namespace headrace::keys {
namespace {

using hjson::Node;

// The word as `words` spells it.
std::optional<std::string_view> find_word(std::string_view word, std::string_view words) {
  for (const std::string_view candidate : text::split(words, '|')) {
    if (text::equal_ignoring_case(word, candidate)) {
      return candidate;
    }
  }
  return std::nullopt;
}

bool contains(const Range& range, double number) {
  return (range.excludes_least ? number > range.least : number >= range.least) &&
         (range.excludes_most ? number < range.most : number <= range.most);
}

std::optional<bool> to_boolean(const Key& /*key*/, std::string_view word) {
  if (is_among(word, "true|1|yes|on")) {
    return true;
  }
  return is_among(word, "false|0|no|off") ? std::optional(false) : std::nullopt;
}

std::optional<double> to_real(const Key& key, std::string_view word) {
  const auto number = text::to_number(word);
  if (!number || !std::isfinite(*number) || !contains(key.range, *number)) {
    return std::nullopt;
  }
  return *number + 0.0;  // Makes -0 into 0, which ranks compare as text.
}

std::optional<std::int64_t> to_integer(const Key& key, std::string_view word) {
  const auto number = text::to_number(word);
  if (!number || !contains(key.range, *number)) {
    return std::nullopt;
  }
  // Digits alone are read as they are: a double would round a long seed.
  std::int64_t integer = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), integer);
  if (error == std::errc() && end == word.end()) {
    return integer;
  }
  // Python programs write "steps_per_print": Infinity for never.
  if (*number == Range::unbounded) {
    return std::numeric_limits<std::int64_t>::max();
  }
  if (*number != std::trunc(*number) || std::abs(*number) >= 0x1p63) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(*number);
}

// A number, and the word after it.
std::pair<std::optional<double>, std::string_view> split_unit(std::string_view word) {
  const std::size_t digits = word.find_last_of("0123456789") + 1;
  return {text::to_number(word.substr(0, digits)), text::trimmed(word.substr(digits))};
}

using Unit = std::pair<std::string_view, double>;

std::optional<double> size_of_unit(std::span<const Unit> units, std::string_view name) {
  const auto found = std::ranges::find_if(
      units, [&](const Unit& unit) { return text::equal_ignoring_case(unit.first, name); });
  return found == units.end() ? std::nullopt : std::optional(found->second);
}

constexpr auto prefixes = std::to_array<Unit>({{"", 1},
                                               {"Ki", 0x1p10},
                                               {"Mi", 0x1p20},
                                               {"Gi", 0x1p30},
                                               {"Ti", 0x1p40},
                                               {"k", 1e3},
                                               {"M", 1e6},
                                               {"G", 1e9},
                                               {"T", 1e12}});

// A unit such as "G" is left out, since programs differ on what it means.
std::optional<std::int64_t> to_bytes(const Key& /*key*/, std::string_view word) {
  const auto [number, unit] = split_unit(word);
  const bool is_in_bytes = unit.empty() || unit.ends_with('B') || unit.ends_with('b');
  const std::optional<double> size = size_of_unit(prefixes, unit.substr(0, unit.size() - 1));
  if (!number || !is_in_bytes || !size || *number * *size < 1 || *number * *size >= 0x1p63) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(*number * *size);
}

std::optional<double> to_duration(const Key& key, std::string_view word) {
  constexpr auto units = std::to_array<Unit>({{"", 1},
                                              {"s", 1},
                                              {"ms", 1e3},
                                              {"us", 1e6},
                                              {"\u00b5s", 1e6},
                                              {"\u03bcs", 1e6},
                                              {"ns", 1e9}});
  const auto [number, unit] = split_unit(word);
  const std::optional<double> in_a_second = size_of_unit(units, unit);
  if (!number || !in_a_second || !contains(key.range, *number / *in_a_second)) {
    return std::nullopt;
  }
  return *number / *in_a_second + 0.0;
}

// Case tells bits from bytes. "100mb/s" is refused, since it is typed for both.
std::optional<double> to_bandwidth(const Key& key, std::string_view word) {
  constexpr double bit = 1.0 / 8;
  constexpr auto endings = std::to_array<Unit>(
      {{"bit/s", bit}, {"bit", bit}, {"bps", bit}, {"b/s", bit}, {"B/s", 1}, {"Bps", 1}});
  const auto [number, unit] = split_unit(word);
  std::optional<double> size = unit.empty() ? std::optional(1.0) : std::nullopt;
  const bool is_ambiguous = unit.ends_with("b/s") && unit.find_first_of("mgt") == 0;
  for (const auto& [ending, bytes] : endings) {
    const auto scale = size_of_unit(prefixes, unit.substr(0, unit.size() - ending.size()));
    if (unit.ends_with(ending) && scale && !is_ambiguous) {
      size = *scale * bytes;
    }
  }
  if (!number || !size || !contains(key.range, *number * *size)) {
    return std::nullopt;
  }
  return *number * *size;
}

std::optional<std::string> to_word(const Key& key, std::string_view word) {
  if (word.empty()) {
    return std::nullopt;
  }
  return std::string(find_word(word, key.supported).value_or(word));
}

std::optional<std::string> to_path(const Key& /*key*/, std::string_view word) {
  return word.find('\0') == std::string_view::npos ? std::optional<std::string>(word)
                                                   : std::nullopt;
}

template <typename T>
using Convert = std::optional<T> (*)(const Key&, std::string_view);

template <typename T>
std::optional<T> to_scalar(const Key& key, const Node& node, Convert<T> convert) {
  return node.kind == Node::Kind::scalar ? convert(key, text::trimmed(node.text)) : std::nullopt;
}

// A scalar serves as a list too, with commas between its items.
template <typename T>
std::optional<std::vector<T>> to_list(const Key& key, const Node& node, Convert<T> convert) {
  std::vector<std::optional<T>> items;
  if (node.kind == Node::Kind::scalar) {
    for (const std::string_view word : text::split(node.text, ',')) {
      items.push_back(convert(key, text::trimmed(word)));
    }
  } else if (node.kind == Node::Kind::list) {
    for (const Node& child : node.children) {
      items.push_back(to_scalar(key, child, convert));
    }
  }
  std::vector<T> list;
  for (std::optional<T>& item : items) {
    if (!item) {
      return std::nullopt;
    }
    list.push_back(std::move(*item));
  }
  if (list.empty() || (key.type == Type::real_pair && list.size() != 2)) {
    return std::nullopt;
  }
  return list;
}

std::string show(const Node& node) {
  switch (node.kind) {
    case Node::Kind::null: return "null";
    case Node::Kind::scalar: return node.text;
    case Node::Kind::object: return "{...}";
    case Node::Kind::list: break;
  }
  std::vector<std::string> items;
  std::ranges::transform(node.children, std::back_inserter(items), show);
  return to_text(items);
}

std::optional<Value> convert(const Key& key, const Node& node) {
  switch (key.type) {
    case Type::boolean: return to_scalar(key, node, to_boolean);
    case Type::integer: return to_scalar(key, node, to_integer);
    case Type::real: return to_scalar(key, node, to_real);
    case Type::bytes: return to_scalar(key, node, to_bytes);
    case Type::duration: return to_scalar(key, node, to_duration);
    case Type::bandwidth: return to_scalar(key, node, to_bandwidth);
    case Type::text:
    case Type::name: return to_scalar(key, node, to_word);
    case Type::path: return to_scalar(key, node, to_path);
    case Type::integers: return to_list(key, node, to_integer);
    case Type::sizes: return to_list(key, node, to_bytes);
    case Type::reals:
    case Type::real_pair: return to_list(key, node, to_real);
    case Type::texts: return to_list(key, node, to_word);
    case Type::anything: break;
  }
  return show(node);
}

std::string describe(const Range& range) {
  if (range.least == -Range::unbounded) {
    return "";
  }
  const std::string least =
      fmt::format(" {} {:g}", range.excludes_least ? "above" : "from", range.least);
  if (range.most == Range::unbounded) {
    return range.excludes_least ? least : least + " up";
  }
  const char* upto = range.excludes_least ? "and up to" : "to";
  return fmt::format("{} {} {:g}", least, range.excludes_most ? "to below" : upto, range.most);
}

template <typename T>
std::string spell(const T& scalar) {
  return fmt::to_string(scalar);
}

template <typename T>
std::string spell(const std::vector<T>& list) {
  return fmt::format("[{}]", fmt::join(list, ", "));
}

}  // namespace

Result<Value> to_value(const Key& key, const Node& node) {
  std::optional<Value> value = convert(key, node);
  if (!value) {
    return fail(Code::config, "must be {}, not {}", describe_values(key),
                text::excerpt(show(node)));
  }
  return std::move(*value);
}

std::string to_text(const Value& value) {
  return std::visit([](const auto& held) { return spell(held); }, value);
}

std::string describe_values(const Key& key) {
  if (!key.supported.empty() && key.use != Use::refused) {
    return text::alternatives(text::split(key.supported, '|'));
  }
  switch (key.type) {
    case Type::boolean: return "true or false";
    case Type::integer: return "an integer" + describe(key.range);
    case Type::real: return "a number" + describe(key.range);
    case Type::bytes: return "a size, such as 6GiB, 500MB or a number of bytes";
    case Type::duration: return "a time, such as 20us, 1.5ms or a number of seconds";
    case Type::bandwidth:
      return "a rate, such as 100Mbit/s, 12.5GB/s or a number of bytes a second";
    case Type::text:
    case Type::name: return "a name";
    case Type::path: return "a path";
    case Type::integers: return "a list of integers" + describe(key.range);
    case Type::reals: return "a list of numbers" + describe(key.range);
    case Type::sizes: return "a list of sizes, such as 24GiB,8GiB";
    case Type::real_pair: return "two numbers" + describe(key.range);
    case Type::texts: return "a word or a list of them";
    case Type::anything: break;
  }
  return "anything";
}

bool is_among(std::string_view word, std::string_view words) {
  return find_word(word, words).has_value();
}

}  // namespace headrace::keys
