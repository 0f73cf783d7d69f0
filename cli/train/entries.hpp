// Keys with values, in a form that can be compared, merged and stored.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace headrace::cli {

// Each value is written as JSON.
using Entries = std::map<std::string, std::string, std::less<>>;

Result<Entries> entries_in(std::string_view json_object);

[[nodiscard]] std::optional<std::string> value_of(const Entries& entries, std::string_view key);

// The keys that either lacks, or in which they differ.
[[nodiscard]] std::vector<std::string> differing_keys(const Entries& first, const Entries& second);

// A path that names the same file from any folder. Its last part stays, since that tells a format.
[[nodiscard]] std::string absolute_path(const std::string& path);

// The same for a folder, whose last part may be a link.
[[nodiscard]] std::string absolute_folder(const std::string& path);

// These change the config keys that hold paths. `from` and `to` are absolute folders.
[[nodiscard]] Entries with_absolute_paths(Entries config);
[[nodiscard]] Entries with_moved_paths(Entries config, const std::string& from,
                                       const std::string& to);

}  // namespace headrace::cli
