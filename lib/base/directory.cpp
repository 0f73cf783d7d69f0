#include "base/directory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string_view>

namespace headrace {
namespace {

struct CloseDirectory {
  void operator()(DIR* directory) const { closedir(directory); }
};
using Directory = std::unique_ptr<DIR, CloseDirectory>;

// Null at the end, where errno is 0, or on failure.
const char* next_name(DIR* directory) {
  while (true) {
    errno = 0;
    const dirent* entry = readdir(directory);  // NOLINT(concurrency-mt-unsafe): it is not shared.
    if (entry == nullptr) {
      return nullptr;
    }
    if (const std::string_view name = entry->d_name; name != "." && name != "..") {
      return entry->d_name;
    }
  }
}

void remove_tree_at(int parent, const char* name) {
  const int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) {
    unlinkat(parent, name, 0);
    return;
  }
  if (const Directory directory{fdopendir(descriptor)}) {
    while (const char* child = next_name(directory.get())) {
      remove_tree_at(descriptor, child);
    }
  } else {
    close(descriptor);
  }
  unlinkat(parent, name, AT_REMOVEDIR);
}

}  // namespace

std::vector<std::filesystem::path> list_directory(const std::filesystem::path& folder,
                                                  std::error_code& error) {
  std::vector<std::filesystem::path> paths;
  const Directory directory(opendir(folder.c_str()));
  while (const char* name = directory ? next_name(directory.get()) : nullptr) {
    paths.push_back(folder / name);
  }
  error.assign(errno, std::generic_category());
  return paths;
}

std::filesystem::path resolve_path(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path resolved =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path / "", error), error);
  if (error) {
    return path;  // Using it will give an error that says more.
  }
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

void remove_tree(const std::filesystem::path& path) noexcept {
  remove_tree_at(AT_FDCWD, path.c_str());
}

}  // namespace headrace
