#include "cli/train/job_input.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "cli/train/config_entries.hpp"
#include "job/output.hpp"

namespace headrace::cli {
namespace {

// No file is like an empty one, so that DeepSpeed's defaults hold either way.
Result<Owned<headrace_config>> config_with(const job::Entries& entries) {
  Owned<headrace_config> config = TRY(make<headrace_config>(headrace_config_parse, "{}"));
  TRY(assign_entries(*config, entries));
  return config;
}

// What flags that are known to be valid make of some keys. One that only removes a file's mistake
// finds nothing to remove here.
Result<job::Entries> after_flags(const job::Entries& entries, const std::vector<KeyFlag>& flags) {
  const Owned<headrace_config> config = TRY(config_with(entries));
  for (const KeyFlag& flag : flags) {
    headrace_error_free(headrace_config_set(config.get(), flag.key.c_str(), flag.value.c_str()));
  }
  return entries_of(*config);
}

Result<std::string> read_model_config(const std::string& folder) {
  constexpr std::uint64_t most_bytes = 4U << 20U;
  Result<std::string> text =
      read_whole_file(std::filesystem::path(folder) / "config.json", most_bytes);
  // The library says best what is wrong with a folder, and a zero byte would cut the text short.
  if (!text.ok() || text.value().find('\0') != std::string::npos) {
    TRY(make<headrace_model>(headrace_model_open, folder.c_str()));
  }
  return text;
}

std::uint64_t hash_request(const JobOptions& options) {
  job::JobRecord given;
  given.settings = options;
  return mix(mix(0, given.encode()), options.resume_from.value_or(""));
}

// The user has not named these files this time, and may not know why they are wanted.
Status check_kept_files_exist(const job::JobSettings& given, const job::JobSettings& earlier) {
  const auto check_file = [](const char* flag, bool is_kept, const std::string& path) -> Status {
    if (std::error_code error; !is_kept || std::filesystem::exists(path, error) || error) {
      return {};
    }
    return fail(Code::file, "the job's {0}, {1}, is gone; give {0} with the place where it is now",
                flag, path);
  };
  TRY(check_file("--model", given.model.empty(), earlier.model));
  TRY(check_file("--data", given.data.empty(), earlier.data));
  return check_file("--eval-data", !given.evaluation_data && earlier.evaluation_data,
                    earlier.evaluation_data.value_or(""));
}

}  // namespace

Result<JobInput> JobInput::read(JobOptions options) {
  JobInput input(std::move(options));
  const std::optional<std::string> handover = input.options_.handover;
  TRY(handover ? input.read_handover(*handover) : input.read_files());
  return input;
}

Status JobInput::read_handover(const std::string& path) {
  const std::optional<job::JobRecord> handed = TRY(job::JobRecord::read(path));
  if (!handed) {
    return fail(Code::file, "cannot read the job's settings from its launcher, at {}", path);
  }
  options_.request = handed->request;
  config_ = TRY(config_with({}));
  TRY(adopt(handed->settings));
  if (const std::optional<job::JobRecord> earlier = TRY(job::Output::earlier_record(options_))) {
    go_back_only_once(*earlier);
  }
  return {};
}

Status JobInput::read_files() {
  job::ConfigEdits edits;
  if (options_.config_path) {
    config_ = TRY(make<headrace_config>(headrace_config_load, options_.config_path->c_str()));
    edits.file = TRY(entries_of(*config_));
    options_.config_file = *edits.file;
  } else {
    config_ = TRY(config_with({}));
  }
  for (const KeyFlag& flag : options_.key_flags) {
    TRY(check(headrace_config_set(config_.get(), flag.key.c_str(), flag.value.c_str()))
            .within(flag.flag));
  }
  options_.config = TRY(entries_of(*config_));
  if (!options_.model.empty()) {
    options_.model_config = TRY(read_model_config(options_.model));
  }
  options_.request = hash_request(options_);

  if (const std::optional<job::JobRecord> earlier = TRY(job::Output::earlier_record(options_))) {
    TRY(check_kept_files_exist(options_, earlier->settings));
    go_back_only_once(*earlier);
    edits.set = TRY(after_flags({}, options_.key_flags));
    edits.remaining = TRY(after_flags(earlier->settings.config, options_.key_flags));
    carry_over_.emplace(earlier->settings, options_, edits);
    std::ranges::copy(carry_over_->notes(), std::back_inserter(notes_));
    return adopt(carry_over_->settings());
  }
  if (options_.model.empty() || options_.data.empty()) {
    return fail(Code::argument,
                "--model and --data are needed, since {} holds no job's settings; if the job is "
                "elsewhere, give --out",
                options_.out);
  }
  return adopt(job::JobSettings(options_));
}

// Whoever restarts a job repeats its command. To go back again would lose what has been trained
// since, only to take the same steps.
void JobInput::go_back_only_once(const job::JobRecord& earlier) {
  if (options_.resume_from && earlier.request == options_.request) {
    notes_.push_back(
        fmt::format("this same command has gone back to {} already, so the job goes on from its "
                    "newest checkpoint",
                    *options_.resume_from));
    options_.resume_from.reset();
  }
}

Status JobInput::fit_layout(std::optional<int> ranks) {
  if (!carry_over_) {
    return {};
  }
  TRY(carry_over_->fit_layout(ranks));
  return adopt(carry_over_->settings());
}

Status JobInput::adopt(const job::JobSettings& settings) {
  static_cast<job::JobSettings&>(options_) = settings;
  if (options_.evaluation_data == "") {
    options_.evaluation_data.reset();
  }
  if (options_.evaluate_every && !options_.evaluation_data) {
    return fail(Code::argument, "--eval-every needs --eval-data");
  }
  return assign_entries(*config_, options_.config);
}

Result<std::string> JobInput::hand_over() {
  job::JobRecord record;
  record.settings = options_;
  record.request = options_.request;
  const std::string text = record.encode();
  handover_ = Descriptor(memfd_create("headrace-job", MFD_CLOEXEC));
  if (!handover_.is_open() ||
      write(handover_.number(), text.data(), text.size()) != std::ssize(text)) {
    return fail(Code::unavailable, "cannot keep the job's settings for its ranks: {}",
                describe_errno(errno));
  }
  // In a namespace, /proc may know this process by another number than getpid's.
  std::error_code error;
  const std::filesystem::path self = std::filesystem::canonical("/proc/self", error);
  return fmt::format("{}/fd/{}", self.string(), handover_.number());
}

}  // namespace headrace::cli
