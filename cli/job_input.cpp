#include "cli/job_input.hpp"

#include <sys/mman.h>

#include <chrono>
#include <filesystem>

#include "base/file.hpp"
#include "cli/output.hpp"

namespace headrace::cli {
namespace {

// No file is like an empty one, so that DeepSpeed's defaults hold either way.
Result<Owned<headrace_config>> config_with(const Entries& entries) {
  Owned<headrace_config> config = TRY(make<headrace_config>(headrace_config_parse, "{}"));
  TRY(assign_entries(*config, entries));
  return config;
}

// What flags that are known to be valid make of some keys. One that only removes a file's mistake
// finds nothing to remove here.
Result<Entries> after_flags(const Entries& entries, const std::vector<KeyFlag>& flags) {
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

}  // namespace

Result<JobInput> JobInput::read(JobOptions options) {
  JobInput input(std::move(options));
  const std::optional<std::string> handover = input.options_.handover;
  TRY(handover ? input.read_handover(*handover) : input.read_files());
  return input;
}

Status JobInput::read_handover(const std::string& path) {
  const std::optional<JobRecord> handed = TRY(JobRecord::read(path));
  if (!handed) {
    return fail(Code::file, "cannot read the job's settings from its launcher, at {}", path);
  }
  options_.launch = handed->launch;
  config_ = TRY(config_with({}));
  TRY(adopt(handed->settings));

  // A restart must not go back a second time, and lose what has been trained since.
  const std::optional<JobRecord> earlier = TRY(Output::earlier_record(options_));
  if (earlier && earlier->launch == options_.launch) {
    options_.resume_from.reset();
  }
  return {};
}

Status JobInput::read_files() {
  ConfigEdits edits;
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

  if (const std::optional<JobRecord> earlier = TRY(Output::earlier_record(options_))) {
    edits.set = TRY(after_flags({}, options_.key_flags));
    edits.remaining = TRY(after_flags(earlier->settings.config, options_.key_flags));
    return adopt(carry_over_.emplace(earlier->settings, options_, edits).settings());
  }
  if (options_.model.empty() || options_.data.empty()) {
    return fail(Code::argument, "--model and --data are needed, since {} holds no job's settings",
                options_.out);
  }
  return adopt(JobSettings(options_));
}

Status JobInput::fit_layout(std::optional<int> ranks) {
  if (!carry_over_) {
    return {};
  }
  TRY(carry_over_->fit_layout(ranks));
  return adopt(carry_over_->settings());
}

Status JobInput::adopt(const JobSettings& settings) {
  static_cast<JobSettings&>(options_) = settings;
  if (options_.evaluation_data == "") {
    options_.evaluation_data.reset();
  }
  if (options_.evaluate_every && !options_.evaluation_data) {
    return fail(Code::argument, "--eval-every needs --eval-data");
  }
  return assign_entries(*config_, options_.config);
}

Result<std::string> JobInput::hand_over() {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  JobRecord record;
  record.settings = options_;
  record.launch = fmt::format("{}-{}", now, getpid());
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

std::vector<std::string> JobInput::notes() const {
  return carry_over_ ? carry_over_->notes() : std::vector<std::string>();
}

}  // namespace headrace::cli
