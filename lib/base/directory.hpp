// Listing and removing folders. Use these, not std::filesystem's iterators or remove_all, which in
// libstdc++ end the process if memory runs out.
#pragma once

#include <filesystem>
#include <system_error>
#include <vector>

namespace headrace {

// The paths of what a folder holds, in no order. Any error leaves the list short.
[[nodiscard]] std::vector<std::filesystem::path> list_directory(const std::filesystem::path& folder,
                                                                std::error_code& error);

// An absolute path without links or a last slash, which holds even if the host changes folder.
[[nodiscard]] std::filesystem::path resolve_path(const std::filesystem::path& path);

// Removes as much as it can of a file or folder. It does not follow links.
void remove_tree(const std::filesystem::path& path) noexcept;

}  // namespace headrace
