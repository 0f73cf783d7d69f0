// Saving and loading, for a rank of the harness.
#pragma once

#include <filesystem>
#include <set>

#include "engine/harness/rank.hpp"

namespace headrace::testing {

inline void save(Rank& rank, const std::string& folder, const std::string& blob = "") {
  expect(headrace_engine_save(rank.engine(), folder.c_str(), blob.data(), std::ssize(blob)));
}

inline Owned<headrace_checkpoint> load(Rank& rank, const std::string& folder,
                                       std::uint32_t flags = 0) {
  headrace_checkpoint* checkpoint = nullptr;
  expect(headrace_engine_load(rank.engine(), folder.c_str(), flags, &checkpoint));
  return {checkpoint, headrace_checkpoint_free};
}

inline std::set<std::string> checkpoints_in(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

}  // namespace headrace::testing
