#include "cli/train/history.hpp"

#include "cli/train/first_blob.hpp"
#include "cli/train/out.hpp"

namespace headrace::cli {
namespace {

// Another file may take its place, since that is printed. Otherwise one curve would pass for being
// of the same data throughout.
Status check_same_evaluation(const JobRecord& earlier, const JobRecord& present) {
  const std::optional<std::string>& path = present.settings.evaluation_data;
  if (path && path == earlier.settings.evaluation_data &&
      present.identity.evaluation_data != earlier.identity.evaluation_data) {
    return fail(Code::mismatch,
                "it was evaluated on other data than {} holds; give --eval-data a file of another "
                "name, or '' for none",
                *path);
  }
  return {};
}

}  // namespace

Result<JobHistory> JobHistory::open(std::filesystem::path path, std::optional<JobRecord> earlier,
                                    JobRecord present) {
  if (earlier) {
    const std::string task =
        fmt::format("cannot resume the job in {}", path.parent_path().string());
    TRY(present.identity.check_continues(earlier->identity, present.settings).within(task));
    TRY(check_same_evaluation(*earlier, present).within(task));
  }
  return JobHistory(std::move(path), std::move(earlier), std::move(present));
}

Status JobHistory::check_checkpoint(const headrace_checkpoint& checkpoint, bool goes_back) {
  keep_seed(headrace_checkpoint_seed(&checkpoint));
  const std::string_view blob(static_cast<const char*>(headrace_checkpoint_blob(&checkpoint)),
                              static_cast<std::size_t>(headrace_checkpoint_blob_size(&checkpoint)));
  std::optional<JobRecord> saved = TRY(JobRecord::from_blob(blob));
  if (!saved) {
    return check_first_blob(blob);
  }
  TRY(present_.identity.check_continues(saved->identity, present_.settings));
  // The ranks were set up without these settings, so they must start again to have them.
  if (!earlier_ && !changes_between(saved->settings, present_.settings).empty()) {
    TRY(saved->write(path_));
    return fail(Code::mismatch,
                "the job's settings were missing, and have been put back in {} from there; run "
                "the command again",
                path_.string());
  }
  if (goes_back) {
    earlier_ = std::move(saved);
  }
  return {};
}

// The engine goes on with the checkpoint's, on which the order of the rows depends.
void JobHistory::keep_seed(std::int64_t seed) {
  constexpr const char* key = "headrace.seed";
  const std::optional<std::string> given = value_of(present_.settings.config, key);
  const std::string kept = std::to_string(seed);
  if (given.value_or("0") == kept) {
    return;
  }
  if (given) {
    notes_.push_back(fmt::format("the seed stays {}, the checkpoint's, and not {}", kept, *given));
  }
  present_.settings.config[key] = kept;
  if (seed == 0) {
    present_.settings.config.erase(key);
  }
}

Status JobHistory::check_first_blob(std::string_view blob) {
  const std::int64_t batch = TRY(check_continues_first_blob(blob, present_));
  if (!earlier_) {
    TRY(check_rate_was_not_left_out(path_.parent_path() / out_folder::metrics_name, present_));
    notes_.push_back(fmt::format(
        "this checkpoint records no settings but a {} of {}, so the job goes on with those given "
        "now, and keeps them",
        batch_key, batch));
  }
  return {};
}

Status JobHistory::commit() {
  Status written = present_.write(path_);
  std::error_code ignored;
  // Checkpoints can make up for a missing record, but a stale one would mislead the next resume.
  if (written.ok() || std::filesystem::exists(path_, ignored)) {
    return written;
  }
  notes_.push_back(written.error().message + "; training goes on");
  return {};
}

std::vector<std::string> JobHistory::changes() const {
  return earlier_ ? changes_between(earlier_->settings, present_.settings)
                  : std::vector<std::string>();
}

}  // namespace headrace::cli
