#include "cli/output.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/deadline.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array log_names{Output::metrics_name, Output::evaluations_name, Output::timers_name};

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Status check_holds_no_job(const fs::path& folder) {
  for (const char* name : {Output::metrics_name, Output::evaluations_name, Output::timers_name,
                           Output::trace_name, Output::model_name, Output::checkpoints_name}) {
    if (is_taken(folder / name)) {
      return fail(Code::file,
                  "{} holds another job ({} exists); go on with --resume, remove it, or choose "
                  "another --out",
                  folder.string(), (folder / name).string());
    }
  }
  return {};
}

// The system drops the lock however we end. The file stays: were it removed, two jobs could each
// lock a file of that name.
Result<Descriptor> lock_folder(const fs::path& folder) {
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
      print_to_stderr(fmt::format("warning: cannot lock {}: {}; start no other job there\n",
                                  path.string(), describe_errno(errno)));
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

// What a job that was killed while it wrote the model has left, which may be as large.
void remove_partial_models(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with("model.") && name.ends_with(".partial")) {
      std::error_code ignored;
      fs::remove_all(entry->path(), ignored);
    }
  }
}

// Links cost no space, and keep the old files since a new model replaces them by name.
Status keep_model_aside(const fs::path& folder) {
  const fs::path model = folder / Output::model_name;
  if (!is_taken(model)) {
    return {};
  }
  fs::path aside = folder / "superseded" / Output::model_name;
  for (int number = 2; is_taken(aside); ++number) {
    aside.replace_filename(fmt::format("{}-{}", Output::model_name, number));
  }
  std::error_code error;
  fs::create_directories(aside, error);
  fs::copy(model, aside, fs::copy_options::recursive | fs::copy_options::create_hard_links, error);
  if (error) {
    fs::copy(model, aside, fs::copy_options::recursive | fs::copy_options::skip_existing, error);
  }
  if (error) {
    return fail(Code::file, "cannot keep {} in {}: {}", model.string(), aside.string(),
                error.message());
  }
  return {};
}

}  // namespace

Status Output::check_usable(const JobOptions& options) {
  const fs::path folder = options.out;
  if (folder.empty()) {
    return fail(Code::argument, "--out is empty; name a folder");
  }
  if (!options.resume) {
    TRY(check_holds_no_job(folder));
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

Result<Output> Output::claim(const JobOptions& options) {
  std::error_code error;
  fs::create_directories(options.out, error);
  if (error) {
    return fail(Code::file, "cannot write {}: {}", options.out, error.message());
  }
  Descriptor lock = TRY(lock_folder(options.out));
  // Another job may have come and gone since we first looked.
  TRY(check_usable(options));
  return Output(options.out, std::move(lock));
}

Output::Output(const fs::path& folder, Descriptor lock)
    : folder_(folder),
      lock_(std::move(lock)),
      metrics_(folder / metrics_name, GrowingFile::IfPresent::append),
      evaluations_(folder / evaluations_name, GrowingFile::IfPresent::append),
      timers_(folder / timers_name, GrowingFile::IfPresent::append) {}

Status Output::rewind(std::int64_t step) {
  // No checkpoint could make that model again.
  if (step == 0) {
    TRY(keep_model_aside(folder_));
  }
  for (const char* name : log_names) {
    const auto kept_length = [step](std::string_view log) { return length_up_to(log, step); };
    warn_once(name, rewind_file(folder_ / name, name, kept_length));
  }
  remove_partial_models(folder_);
  remove_partial_models(folder_ / model_name);
  return {};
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
    print_to_stderr(fmt::format("warning: {}; training goes on\n", written.error().message));
  }
}

}  // namespace headrace::cli
