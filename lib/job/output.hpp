#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "base/descriptor.hpp"
#include "base/growing_file.hpp"
#include "job/record.hpp"
#include "job/reports.hpp"
#include "job/trainer.hpp"

namespace headrace::job {

// A job's folder, OUT. Each log appears with its first line, so a job that fails before
// then leaves nothing in the way of the next attempt.
class Output {
 public:
  static constexpr const char* metrics_name = "metrics.jsonl";
  static constexpr const char* evaluations_name = "eval.jsonl";
  static constexpr const char* timers_name = "timers.jsonl";
  static constexpr const char* trace_name = "trace.json";
  static constexpr const char* model_name = "model";
  static constexpr const char* adapter_name = "adapter";
  static constexpr const char* checkpoints_name = "checkpoints";
  static constexpr const char* superseded_name = "superseded";
  static constexpr const char* record_name = "headrace-job.json";

  // Fails unless the folder can be written, and holds no job or is to be resumed. Creates nothing.
  static Status check_usable(const JobRequest& request);

  // The record of the job that is to be resumed, if it has one. An attempt that failed before its
  // first step is no job, so it binds no later one.
  static Result<std::optional<JobRecord>> earlier_record(const JobRequest& request);

  // Makes the folder, clears away what earlier attempts left unfinished, and keeps other jobs out
  // of it while this object lives.
  static Result<Output> claim(const JobRequest& request, Observer& observer);

  // Sets aside what an earlier attempt logged after `step`.
  void rewind(std::int64_t step);

  // A line that cannot be written is no reason to lose the training: these warn, once a file.
  void write(const StepRecord& record);
  void write(const EvaluationRecord& record);

  // Puts the logs on the disk, so that a checkpoint is not ahead of them after a power cut.
  void sync() const;

 private:
  Output(const std::filesystem::path& folder, Descriptor lock, Observer& observer);

  void warn_once(std::string_view file, const Status& written);

  std::filesystem::path folder_;
  Descriptor lock_;
  Observer* observer_;
  GrowingFile metrics_;
  GrowingFile evaluations_;
  GrowingFile timers_;
  std::set<std::string_view> warned_about_;
};

}  // namespace headrace::job
