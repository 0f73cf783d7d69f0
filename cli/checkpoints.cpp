#include "cli/checkpoints.hpp"

#include <algorithm>

#include "cli/output.hpp"
#include "cli/resume/history.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

Result<JobHistory> open_history(const JobOptions& options, const JobPlan& plan) {
  JobRecord record{.out = absolute_folder(options.out), .request = options.request};
  record.settings = TRY(settings_to_record(options, *plan.config));
  record.identity =
      TRY(JobIdentity::of(options, *plan.model, *plan.data, plan.evaluation_data.get()));
  std::optional<JobRecord> earlier = TRY(Output::earlier_record(options));
  return JobHistory::open(std::filesystem::path(options.out) / Output::record_name,
                          std::move(earlier), std::move(record));
}

}  // namespace

Result<Checkpoints> Checkpoints::open(const JobOptions& options, Rank& rank) {
  Checkpoints checkpoints(rank, std::filesystem::path(options.out) / Output::checkpoints_name);
  checkpoints.start_.seed = TRY(integer_of(*rank.plan().config, "headrace.seed"));
  std::optional<JobHistory> history;
  if (rank.is_speaker()) {
    history.emplace(TRY(open_history(options, rank.plan())));
  }
  // A new job finds no checkpoint, but looking tells the monitors whose curves they are to write.
  const Owned<headrace_checkpoint> loaded = TRY(checkpoints.resume(options));
  if (history) {
    if (loaded) {
      TRY(history->check_checkpoint(*loaded, options.resume_from.has_value())
              .within(
                  fmt::format("cannot resume from {}", headrace_checkpoint_path(loaded.get()))));
    }
    checkpoints.blob_ = history->record().to_blob();
  }
  if (options.resume_from) {
    TRY(checkpoints.save_as_newest());
  }
  if (history) {
    TRY(history->commit());
    std::ranges::for_each(history->notes(), print_note);
    checkpoints.start_.changes = history->changes();
  }
  return checkpoints;
}

Result<Owned<headrace_checkpoint>> Checkpoints::resume(const JobOptions& options) {
  Owned<headrace_checkpoint> checkpoint =
      TRY(options.resume_from ? rank_->load(*options.resume_from, 0)
                              : rank_->load(folder_, HEADRACE_LOAD_IF_PRESENT));
  if (!checkpoint) {
    return checkpoint;
  }
  start_ = {.position = TRY(rank_->position()),
            .seed = headrace_checkpoint_seed(checkpoint.get()),
            .checkpoint = headrace_checkpoint_path(checkpoint.get())};
  saved_step_ = start_.position.steps;

  // Only now is it known whether the steps so far were of another size.
  const JobPlan& plan = rank_->plan();
  const std::int64_t steps = TRY(last_step(options, plan, start_.position));
  if (plan.rate_follows_steps && steps != plan.steps) {
    TRY(rank_->begin_again(options, steps));
    TRY(rank_->load(options.resume_from.value_or(folder_), 0));
  }
  return checkpoint;
}

// Or else the next resume would return to the checkpoint that this one has turned away from.
Status Checkpoints::save_as_newest() {
  TRY(check(
      headrace_engine_save(&rank_->engine(), folder_.c_str(), blob_.data(), std::ssize(blob_))));
  return check(headrace_engine_await_save(&rank_->engine()));
}

Status Checkpoints::save(std::int64_t step) {
  if (step == saving_step_ || step == saved_step_) {
    return {};
  }
  // Left to the engine, an earlier save's failure would cost us this one too.
  TRY(await_save());
  const Status begun = check(
      headrace_engine_save(&rank_->engine(), folder_.c_str(), blob_.data(), std::ssize(blob_)));
  if (!begun.ok()) {
    return warn_or_fail(begun.error(), step);
  }
  saving_step_ = step;
  return {};
}

Status Checkpoints::await_save() {
  const std::optional<std::int64_t> step = std::exchange(saving_step_, std::nullopt);
  if (!step) {
    return {};
  }
  const Status written = check(headrace_engine_await_save(&rank_->engine()));
  if (!written.ok()) {
    return warn_or_fail(written.error(), *step);
  }
  saved_step_ = step;
  return {};
}

Status Checkpoints::warn_or_fail(const Error& error, std::int64_t step) const {
  if (error.code != Code::file && error.code != Code::memory) {
    return error;
  }
  if (rank_->is_speaker()) {
    print_to_stderr(fmt::format("warning: step {} has no checkpoint: {}\n", step, error.message));
  }
  return {};
}

}  // namespace headrace::cli
