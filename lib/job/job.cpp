#include "job/job.hpp"

#include <cmath>
#include <utility>

#include "job/superseded.hpp"

namespace headrace::job {

Result<Job> Job::open(const JobRequest& request, Trainer& trainer, Observer& observer) {
  std::optional<Output> output;
  if (trainer.is_rank_zero()) {
    output.emplace(TRY(Output::claim(request, observer)));
  }
  Checkpoints checkpoints = TRY(Checkpoints::open(request, trainer, observer));
  return Job(request, trainer, observer, std::move(output), std::move(checkpoints));
}

Job::Job(const JobRequest& request, Trainer& trainer, Observer& observer,
         std::optional<Output> output, Checkpoints checkpoints)
    : request_(&request),
      trainer_(&trainer),
      observer_(&observer),
      output_(std::move(output)),
      checkpoints_(std::move(checkpoints)),
      reached_(checkpoints_.start().position),
      last_step_(job::last_step(request, trainer.data_size(), reached_)) {}

DataPosition Job::next_data() const { return data_position(reached_, trainer_->data_size().rows); }

void Job::begin() {
  if (output_ && request_->resume) {
    output_->rewind(reached_.steps);
  }
  step_began_ = Clock::now();
}

bool Job::goes_on() const { return reached_.steps < last_step_ && !trainer_->stop_reason(); }

Status Job::end_step(StepRecord record) {
  // From end to end, so that the steps' times leave out nothing but evaluation.
  const Clock::time_point now = Clock::now();
  record.seconds = Seconds(now - std::exchange(step_began_, now)).count();
  reached_ = record.reached;
  if (output_) {
    output_->write(record);
    observer_->on_step(record);
  }
  TRY(watch_for_divergence(record));
  if (request_->evaluation_data &&
      reached_.steps % request_->evaluate_every.value_or(last_step_) == 0) {
    TRY(evaluate());
    step_began_ = Clock::now();
  }
  // Last, so that all that belongs to a checkpoint's step is in the logs. Weights that may be
  // ruined must not push out the checkpoints from before.
  if (request_->save_every && reached_.steps % *request_->save_every == 0 && !diverged_at_) {
    TRY(check_weights());
    TRY(save_checkpoint());
  }
  return {};
}

Result<Job::Outcome> Job::finish() {
  TRY(check_weights());
  if (request_->save_every || request_->resume || trainer_->stop_reason()) {
    TRY(save_checkpoint());
    TRY(checkpoints_.await_save());
  }
  Outcome outcome{.is_checkpointed = checkpoints_.saved_step() == reached_.steps};
  if (reached_.steps < last_step_) {
    return outcome;
  }
  TRY(check_has_learned());
  if (request_->has_adapter()) {
    outcome.saved.push_back(TRY(save_folder(Output::adapter_name, &Trainer::save_adapter)));
  }
  if (!request_->has_adapter() || request_->merge) {
    outcome.saved.push_back(TRY(save_folder(Output::model_name, &Trainer::save_model)));
  }
  return outcome;
}

// Every rank has the same record, so all decide alike.
Status Job::watch_for_divergence(const StepRecord& record) {
  if (record.score.weight == 0) {
    return {};
  }
  if (std::isfinite(record.score.loss) && (!record.skipped || trainer_->may_skip_steps())) {
    diverged_at_.reset();
    return {};
  }
  diverged_at_ = diverged_at_.value_or(reached_.steps);
  // The engine ends a job that stays so, which must not cut the last good save short.
  return checkpoints_.await_save();
}

// Fails unless the weights are fit to be saved.
Status Job::check_weights() {
  if (std::exchange(checked_step_, reached_.steps) == reached_.steps) {
    return {};
  }
  TRY(checkpoints_.await_save());
  if (diverged_at_) {
    return fail_for_divergence(
        fmt::format("since step {}, the loss or the gradient has not been finite", *diverged_at_));
  }
  if (!TRY(trainer_->weights_give_finite_loss())) {
    return fail_for_divergence(
        fmt::format("the weights after step {} give a loss that is not finite", reached_.steps));
  }
  return {};
}

Status Job::check_has_learned() {
  if (TRY(trainer_->skipped_steps()) < reached_.steps) {
    return {};
  }
  return fail_together(
      fail(Code::argument,
           "no step has made an update, so no model was saved; does {} have any labelled token?",
           request_->data));
}

Status Job::fail_for_divergence(const std::string& symptom) {
  const std::optional<std::string> reason = trainer_->stop_reason();
  const std::string stop = reason ? *reason + " and not saved, since " : "";
  return fail_together(fail(Code::overflow, "{}training has diverged: {}", stop, symptom));
}

// The others wait for the rank that writes to end the job, so that its logs are whole.
Status Job::fail_together(const Error& error) {
  return output_ ? Status(error) : trainer_->barrier();
}

Status Job::evaluate() {
  const EvaluationRecord record{.step = reached_.steps, .score = TRY(trainer_->evaluate())};
  if (output_) {
    output_->write(record);
    observer_->on_evaluation(record);
  }
  return {};
}

Status Job::save_checkpoint() {
  if (output_) {
    output_->sync();
  }
  return checkpoints_.save(reached_.steps);
}

Result<Job::SavedFolder> Job::save_folder(const char* name,
                                          Status (Trainer::*save)(const std::string&)) {
  const std::filesystem::path out = request_->out;
  SavedFolder folder{.name = name, .path = out / name};
  if (!output_) {
    TRY((trainer_->*save)(folder.path));
    return folder;
  }
  const SupersededModel earlier =
      TRY(SupersededModel::keep(folder.path, out / Output::superseded_name));
  const Status saved = (trainer_->*save)(folder.path);
  folder.earlier = earlier.settle();
  TRY(saved);
  return folder;
}

}  // namespace headrace::job
