// One input as several files, in the form that `tail -n +1 FILE…` prints them: each follows a line
// "==> NAME <==". So a fuzzer can make files that must agree with each other.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "targets.hpp"

namespace headrace::fuzz {

using Files = std::map<std::string, std::string, std::less<>>;

inline Files files_in(Input input) {
  constexpr std::string_view opening = "==> ";
  constexpr std::string_view closing = " <==\n";
  Files files;
  std::string* contents = nullptr;
  for (std::string_view text = as_text(input); !text.empty();) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    const std::size_t frame = opening.size() + closing.size();
    if (line.size() > frame && line.starts_with(opening) && line.ends_with(closing)) {
      contents = &files[std::string(line.substr(opening.size(), line.size() - frame))];
    } else if (contents != nullptr) {
      *contents += line;
    }
  }
  return files;
}

}  // namespace headrace::fuzz
