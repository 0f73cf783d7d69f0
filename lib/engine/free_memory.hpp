// What Linux says is free for this process. What cannot be read sets no limit.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "wire/memory_sources.hpp"

namespace headrace {

// In all of these, `held` is all that the process has taken, and `rank` and `store` are not set.

// The machine, and each limited cgroup that the process is in. `root` stands for "/".
[[nodiscard]] std::vector<MemorySource> find_free_memory(const std::filesystem::path& root = "/");

// RLIMIT_AS and RLIMIT_DATA. They also count pages that are mapped and never touched, which no
// forecast does, so a reserve is set aside for those.
[[nodiscard]] std::vector<MemorySource> find_process_limits(int threads);

// The file system that a folder is on, or would be made on.
[[nodiscard]] std::vector<MemorySource> find_free_space(const std::filesystem::path& folder);

}  // namespace headrace
