#include "job/output.hpp"

#include <fnmatch.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/deadline.hpp"
#include "base/directory.hpp"

namespace headrace::job {
namespace {

namespace fs = std::filesystem;

constexpr std::array log_names{Output::metrics_name, Output::evaluations_name, Output::timers_name};

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Status check_holds_no_job(const fs::path& folder) {
  for (const char* name :
       {Output::metrics_name, Output::evaluations_name, Output::timers_name, Output::trace_name,
        Output::model_name, Output::adapter_name, Output::checkpoints_name}) {
    if (is_taken(folder / name)) {
      return fail(Code::file,
                  "{} holds another job ({} exists); go on with --resume, remove it, or choose "
                  "another --out",
                  folder.string(), (folder / name).string());
    }
  }
  return {};
}

// The logs in the folder are of its own checkpoints' steps.
Status check_is_own_checkpoint(const fs::path& checkpoint, const fs::path& folder) {
  const fs::path checkpoints = folder / Output::checkpoints_name;
  std::error_code ignored;
  if (!fs::equivalent(checkpoint / "..", checkpoints, ignored)) {
    return fail(Code::file, "--resume-from must name one of the folders in {}, and {} is none",
                checkpoints.string(), checkpoint.string());
  }
  return {};
}

// The system drops the lock however we end. The file stays: were it removed, two jobs could each
// lock a file of that name.
Result<Descriptor> lock_folder(const fs::path& folder, Observer& observer) {
  constexpr mode_t readable_and_writable = 0666;
  const fs::path path = folder / ".lock";
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, readable_and_writable));
  if (!file.is_open()) {
    return fail(Code::file, "cannot write {}: {}", path.string(), describe_errno(errno));
  }
  // A job that has just been killed takes a moment to let go.
  const Deadline deadline = Deadline::after(Seconds(1));
  while (flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      // Some clusters' file systems have no locks.
      observer.on_warning(fmt::format("cannot lock {}: {}; start no other job there", path.string(),
                                      describe_errno(errno)));
      break;
    }
    if (deadline.passed()) {
      return fail(Code::file, "{} is in use by a running job; end that, or choose another --out",
                  folder.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return file;
}

// The length of the whole lines before the first that is of a later step.
std::size_t length_up_to(std::string_view log, std::int64_t last_step) {
  std::size_t length = 0;
  for (std::size_t end = log.find('\n'); end != std::string_view::npos;
       end = log.find('\n', length)) {
    const std::optional<std::int64_t> step = step_in_json(log.substr(length, end - length));
    if (step && *step > last_step) {
      break;
    }
    length = end + 1;
  }
  return length;
}

// Only names that Headrace gives to what it is still writing, so that a user's own files are safe.
bool is_unfinished(const fs::path& path) {
  const auto matches = [&](const char* pattern) {
    return fnmatch(pattern, path.filename().c_str(), FNM_EXTMATCH) == 0;
  };
  return matches("*.+([0-9a-f]).partial") || matches("+([0-9])-step-+([0-9]).partial");
}

void remove_unfinished(const fs::path& folder, int levels) {
  std::error_code ignored;
  for (const fs::path& path : list_directory(folder, ignored)) {
    if (is_unfinished(path)) {
      remove_tree(path);
    } else if (levels > 1) {
      remove_unfinished(path, levels - 1);
    }
  }
}

}  // namespace

Status Output::check_usable(const JobRequest& request) {
  const fs::path folder = request.out;
  if (folder.empty()) {
    return fail(Code::argument, "--out is empty; name a folder");
  }
  if (!request.resume) {
    TRY(check_holds_no_job(folder));
  }
  if (request.resume_from) {
    TRY(check_is_own_checkpoint(*request.resume_from, folder));
  }
  fs::path nearest = "." / folder;
  while (!is_taken(nearest) && nearest.has_relative_path()) {
    nearest = nearest.parent_path();
  }
  // The final dot makes the system refuse anything but a folder.
  if (access((nearest / ".").c_str(), W_OK | X_OK) != 0) {
    return fail(Code::file, "cannot write {}: {}", folder.string(), describe_errno(errno));
  }
  return {};
}

Result<std::optional<JobRecord>> Output::earlier_record(const JobRequest& request) {
  if (!request.resume || check_holds_no_job(request.out).ok()) {
    return std::nullopt;
  }
  std::optional<JobRecord> record = TRY(JobRecord::read(fs::path(request.out) / record_name));
  if (record) {
    // A folder that was moved or copied must not go on writing to the old one.
    Entries& config = record->settings.config;
    config = with_moved_paths(std::move(config), record->out, absolute_folder(request.out));
  }
  return record;
}

Result<Output> Output::claim(const JobRequest& request, Observer& observer) {
  std::error_code error;
  fs::create_directories(request.out, error);
  if (error) {
    return fail(Code::file, "cannot write {}: {}", request.out, error.message());
  }
  Descriptor lock = TRY(lock_folder(request.out, observer));
  // Another job may have come and gone since we first looked.
  TRY(check_usable(request));
  // What a killed job has left may be as large as the model. Other jobs may lie deeper in OUT.
  const fs::path folder = request.out;
  remove_unfinished(folder, 1);
  remove_unfinished(folder / checkpoints_name, 1);
  remove_unfinished(folder / superseded_name, 1);
  remove_unfinished(folder / model_name, 2);
  remove_unfinished(folder / adapter_name, 1);
  return Output(folder, std::move(lock), observer);
}

Output::Output(const fs::path& folder, Descriptor lock, Observer& observer)
    : folder_(folder),
      lock_(std::move(lock)),
      observer_(&observer),
      metrics_(folder / metrics_name, GrowingFile::IfPresent::append),
      evaluations_(folder / evaluations_name, GrowingFile::IfPresent::append),
      timers_(folder / timers_name, GrowingFile::IfPresent::append) {}

void Output::rewind(std::int64_t step) {
  for (const char* name : log_names) {
    const auto kept_length = [step](std::string_view log) { return length_up_to(log, step); };
    warn_once(name, rewind_file(folder_ / name, name, kept_length));
  }
}

void Output::write(const StepRecord& record) {
  warn_once(metrics_name, metrics_.append(to_json(record)));
  for (const TimerRecord& timers : record.timers) {
    warn_once(timers_name, timers_.append(to_json(timers)));
  }
}

void Output::write(const EvaluationRecord& record) {
  warn_once(evaluations_name, evaluations_.append(to_json(record)));
}

void Output::sync() const {
  for (const char* name : log_names) {
    const Descriptor log(open((folder_ / name).c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    if (log.is_open()) {
      fdatasync(log.number());
    }
  }
}

void Output::warn_once(std::string_view file, const Status& written) {
  if (!written.ok() && warned_about_.insert(file).second) {
    observer_->on_warning(written.error().message + "; training goes on");
  }
}

}  // namespace headrace::job
