#include "job/output.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/deadline.hpp"
#include "base/directory.hpp"
#include "base/out_folder.hpp"

namespace headrace::job {
namespace {

namespace fs = std::filesystem;

using out_folder::evaluations_name;
using out_folder::metrics_name;
using out_folder::timers_name;

constexpr std::array log_names{metrics_name, evaluations_name, timers_name};

// The system drops the lock however we end. The file stays: were it removed, two jobs could each
// lock a file of that name.
Result<Descriptor> lock_folder(const fs::path& folder, Warnings& warnings) {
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
      warnings.add(fmt::format("cannot lock {}: {}; start no other job there", path.string(),
                               describe_errno(errno)));
      break;
    }
    if (deadline.passed()) {
      return fail(Code::file, "{} is in use by a running job; end that, or choose another folder",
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
    const std::optional<std::int64_t> step = step_in_line(log.substr(length, end - length));
    if (step && *step > last_step) {
      break;
    }
    length = end + 1;
  }
  return length;
}

}  // namespace

Result<Output> Output::claim(const fs::path& folder, Warnings& warnings) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    return fail(Code::file, "cannot write {}: {}", folder.string(), error.message());
  }
  Descriptor lock = TRY(lock_folder(folder, warnings));
  // What a killed job has left may be as large as the model. Other jobs may lie deeper in OUT.
  out_folder::remove_unfinished(folder, 1);
  out_folder::remove_unfinished(folder / out_folder::checkpoints_name, 1);
  out_folder::remove_unfinished(folder / out_folder::superseded_name, 1);
  // The host may change its folder later.
  return Output(resolve_path(folder), std::move(lock), warnings);
}

Output::Output(const fs::path& folder, Descriptor lock, Warnings& warnings)
    : folder_(folder),
      lock_(std::move(lock)),
      warnings_(&warnings),
      metrics_(folder / metrics_name, GrowingFile::IfPresent::append),
      evaluations_(folder / evaluations_name, GrowingFile::IfPresent::append),
      timers_(folder / timers_name, GrowingFile::IfPresent::append) {}

void Output::rewind(std::int64_t step) {
  for (const char* name : log_names) {
    const auto kept_length = [step](std::string_view log) { return length_up_to(log, step); };
    warn_once(name, rewind_file(folder_ / name, name, kept_length));
  }
}

void Output::log_step(const RunResult& result, const StepFacts& facts, const Mesh& mesh) {
  warn_once(metrics_name, metrics_.append(step_line(result, facts)));
  for (const auto& [rank, totals] : result.report.timers) {
    warn_once(timers_name, timers_.append(timers_line(result, mesh, rank)));
  }
}

void Output::log_evaluation(const RunResult& result) {
  warn_once(evaluations_name, evaluations_.append(evaluation_line(result)));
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
    warnings_->add(written.error().message + "; training goes on");
  }
}

}  // namespace headrace::job
