// A job's record in OUT, held against the run that is about to begin. For the rank that writes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/abi.hpp"
#include "cli/train/record.hpp"

namespace headrace::cli {

class JobHistory {
 public:
  // `earlier` is what the file `path` holds, if the job is resumed. Fails if this is another job.
  static Result<JobHistory> open(std::filesystem::path path, std::optional<JobRecord> earlier,
                                 JobRecord present);

  // Fails unless the job can go on from the checkpoint that it has loaded. `goes_back` says that
  // this is not the newest, so that the changes to tell of are those since then.
  Status check_checkpoint(const headrace_checkpoint& checkpoint, bool goes_back);

  // Records the present settings, once the run is sure to begin.
  Status commit();

  [[nodiscard]] const JobRecord& record() const { return present_; }
  [[nodiscard]] std::vector<std::string> changes() const;
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  JobHistory(std::filesystem::path path, std::optional<JobRecord> earlier, JobRecord present)
      : path_(std::move(path)), earlier_(std::move(earlier)), present_(std::move(present)) {}

  void keep_seed(std::int64_t seed);
  Status check_first_blob(std::string_view blob);

  std::filesystem::path path_;
  std::optional<JobRecord> earlier_;
  JobRecord present_;
  std::vector<std::string> notes_;
};

}  // namespace headrace::cli
