#include "job/checkpoints.hpp"

#include "job/history.hpp"
#include "job/output.hpp"

namespace headrace::job {
namespace {

Result<JobHistory> open_history(const JobRequest& request, const Trainer& trainer) {
  JobRecord record{.out = absolute_folder(request.out), .request = request.request};
  record.settings = with_absolute_paths(request);
  for (const auto& [key, value] : TRY(trainer.layout())) {
    record.settings.config[key] = value;
  }
  record.identity = TRY(trainer.identity());
  std::optional<JobRecord> earlier = TRY(Output::earlier_record(request));
  return JobHistory::open(std::filesystem::path(request.out) / Output::record_name,
                          std::move(earlier), std::move(record));
}

}  // namespace

Result<Checkpoints> Checkpoints::open(const JobRequest& request, Trainer& trainer,
                                      Observer& observer) {
  Checkpoints checkpoints(trainer, observer,
                          std::filesystem::path(request.out) / Output::checkpoints_name);
  std::optional<JobHistory> history;
  if (trainer.is_rank_zero()) {
    history.emplace(TRY(open_history(request, trainer)));
  }
  // A new job finds no checkpoint, but looking tells the monitors whose curves they are to write.
  TRY(checkpoints.resume(request));
  if (history) {
    if (const std::optional<LoadedCheckpoint>& loaded = checkpoints.start_.checkpoint) {
      TRY(history->check_checkpoint(*loaded, request.resume_from.has_value())
              .within("cannot resume from " + loaded->path));
    }
    checkpoints.blob_ = history->record().to_blob();
  }
  // Or else the next resume would return to the checkpoint that this one has turned away from.
  if (request.resume_from) {
    TRY(trainer.begin_save(checkpoints.folder_, checkpoints.blob_));
    TRY(trainer.await_save());
  }
  if (history) {
    TRY(history->commit());
    for (const std::string& note : history->notes()) {
      observer.on_note(note);
    }
    checkpoints.start_.changes = history->changes();
  }
  return checkpoints;
}

Status Checkpoints::resume(const JobRequest& request) {
  const std::string source = request.resume_from.value_or(folder_);
  start_.checkpoint = TRY(trainer_->load(source, !request.resume_from));
  if (!start_.checkpoint) {
    return {};
  }
  start_.position = TRY(trainer_->position());
  saved_step_ = start_.position.steps;
  // Only now is it known whether the steps so far were of another size.
  return trainer_->set_last_step(last_step(request, trainer_->data_size(), start_.position),
                                 source);
}

Status Checkpoints::save(std::int64_t step) {
  if (step == saving_step_ || step == saved_step_) {
    return {};
  }
  // Left to the engine, an earlier save's failure would cost us this one too.
  TRY(await_save());
  const Status begun = trainer_->begin_save(folder_, blob_);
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
  const Status written = trainer_->await_save();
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
  if (trainer_->is_rank_zero()) {
    observer_->on_warning(fmt::format("step {} has no checkpoint: {}", step, error.message));
  }
  return {};
}

}  // namespace headrace::job
