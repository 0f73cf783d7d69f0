// Text as people write it: escapes, letter case, numbers and slips of spelling.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::text {

[[nodiscard]] bool is_utf8(std::string_view bytes);

// The characters that a run of JSON's escapes stands for, if it is valid.
[[nodiscard]] std::optional<std::string> unescaped(std::string_view escapes);

[[nodiscard]] std::string_view trimmed(std::string_view text);
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
[[nodiscard]] bool equal_ignoring_case(std::string_view left, std::string_view right);

// In double quotes, and cut short if it is long.
[[nodiscard]] std::string excerpt(std::string_view text);

// "a", "a or b", "a, b or c".
[[nodiscard]] std::string alternatives(const std::vector<std::string_view>& words);

// Whatever the locale. "inf" and "nan" are numbers too.
[[nodiscard]] std::optional<double> to_number(std::string_view text);

// How many letters must be added, dropped, changed or swapped. Letter case is free.
[[nodiscard]] std::size_t edit_distance(std::string_view left, std::string_view right);

}  // namespace headrace::text
