#include "base/out_folder.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <cmath>

#include "base/directory.hpp"

namespace headrace::out_folder {
namespace {

// Only names that Headrace gives to what it is still writing, so that a user's own files are safe.
bool is_unfinished(const std::filesystem::path& path) {
  const auto matches = [&](const char* pattern) {
    return fnmatch(pattern, path.filename().c_str(), FNM_EXTMATCH) == 0;
  };
  return matches("*.+([0-9a-f]).partial") || matches("+([0-9])-step-+([0-9])?(-named-*).partial");
}

}  // namespace

std::string json_real(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

void remove_unfinished(const std::filesystem::path& folder, int levels) {
  std::error_code ignored;
  for (const std::filesystem::path& path : list_directory(folder, ignored)) {
    if (is_unfinished(path)) {
      remove_tree(path);
    } else if (levels > 1) {
      remove_unfinished(path, levels - 1);
    }
  }
}

}  // namespace headrace::out_folder
