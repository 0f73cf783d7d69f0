#pragma once

#include <cstdlib>
#include <string_view>

namespace headrace {

// Empty if it is not set.
[[nodiscard]] inline std::string_view environment_variable(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace headrace
