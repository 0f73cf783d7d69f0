#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/directory.hpp"
#include "engine/engine.hpp"
#include "job/output.hpp"
#include "job/record.hpp"

namespace headrace::job {

struct Resumption {
  LoadedCheckpoint checkpoint;      // With the host's part of the blob.
  std::optional<JobRecord> record;  // Empty if something other than a job has saved it.
  bool goes_back = false;
};

// A job's checkpoints. All is collective.
class Checkpoints {
 public:
  // `warnings` must outlive this.
  Checkpoints(std::filesystem::path folder, Warnings& warnings)
      : folder_(std::move(folder)), resolved_(resolve_path(folder_)), warnings_(&warnings) {}

  // Loads the newest, if there is one; or else the one that `from` names.
  Result<std::optional<Resumption>> load(Engine& engine, const std::optional<std::string>& from);

  // Begins to save the present step. An empty name is none.
  Status save(Engine& engine, Bytes blob, const std::string& name);

  // A checkpoint that cannot be written is no reason to lose the training, so this only warns of
  // one. Whatever else has gone wrong is an error.
  Status await_save(Engine& engine);

  // The same, for a save that nothing will make up for.
  Status await_last_save(Engine& engine);

  // Whether that step is on the disk, or on its way there.
  [[nodiscard]] bool has_step(std::int64_t step) const { return step == latest_step_; }

 private:
  [[nodiscard]] const std::filesystem::path& folder() const;
  Result<std::filesystem::path> find(Engine& engine, const std::string& from) const;

  std::filesystem::path folder_;    // As the host spells it.
  std::filesystem::path resolved_;  // Since the host may change its working folder.
  Warnings* warnings_;
  std::optional<std::int64_t> latest_step_;
  std::optional<Status> begun_;  // How the save began that has not been awaited.
};

}  // namespace headrace::job
