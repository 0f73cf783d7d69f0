// How checkpoints lie on disk. A job's folder holds one subfolder each, such as 000003-step-1500,
// whose first number counts the saves. Until all its files are there, its name ends in ".partial".
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "wire/manifest.hpp"

namespace headrace::checkpoint {

using Path = std::filesystem::path;

[[nodiscard]] Path shard_path(const Path& checkpoint, int shard);
[[nodiscard]] std::string name_in_shard(const Manifest::Piece& piece);

// The manifest's file ends with the checksum of the rest.
Status write_manifest(const Path& checkpoint, const Manifest& manifest);
Result<Manifest> read_manifest(const Path& checkpoint);

// The names of the checkpoints in a folder, newest first; none if it does not exist. If the folder
// is itself a checkpoint, the one name is empty.
Result<std::vector<std::string>> list(const Path& folder);

// Clears away what interrupted saves have left, and gives the name of a new, partial checkpoint.
Result<std::string> begin(const Path& folder, std::int64_t step);

// Makes a partial checkpoint the newest, durably, if its manifest and all its shards are there;
// then removes all but the last `kept` and the best. Any ranks may try at once. False if files are
// missing.
Result<bool> commit_if_complete(const Path& partial, int shards, std::int64_t kept);

void discard(const Path& partial);

}  // namespace headrace::checkpoint
