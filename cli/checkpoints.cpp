#include "cli/checkpoints.hpp"

#include "cli/output.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {

Result<Checkpoints> Checkpoints::open(const JobOptions& options, Rank& rank) {
  Checkpoints checkpoints(rank, std::filesystem::path(options.out) / Output::checkpoints_name);
  checkpoints.start_.seed = TRY(integer_of(*rank.plan().config, "headrace.seed"));
  if (rank.is_speaker()) {
    checkpoints.identity_ = TRY(JobIdentity::of(options, rank.plan()));
  }
  if (options.resume) {
    TRY(checkpoints.resume(options));
  }
  return checkpoints;
}

Status Checkpoints::resume(const JobOptions& options) {
  const Owned<headrace_checkpoint> checkpoint = TRY(rank_->load(folder_, HEADRACE_LOAD_IF_PRESENT));
  if (!checkpoint) {
    return {};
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
    TRY(rank_->load(folder_, 0));
  }
  if (!rank_->is_speaker()) {
    return {};
  }
  return check_identity(*checkpoint, options)
      .within(fmt::format("cannot resume from {}", *start_.checkpoint));
}

Status Checkpoints::check_identity(const headrace_checkpoint& checkpoint,
                                   const JobOptions& options) const {
  const std::string_view blob(static_cast<const char*>(headrace_checkpoint_blob(&checkpoint)),
                              static_cast<std::size_t>(headrace_checkpoint_blob_size(&checkpoint)));
  const JobIdentity saved = TRY(JobIdentity::decode(blob));
  TRY(identity_.check_continues(saved, options.data));
  print_to_stderr(identity_.notes_since(saved, options));
  return {};
}

Status Checkpoints::save(std::int64_t step) {
  if (step == saving_step_ || step == saved_step_) {
    return {};
  }
  // Left to the engine, an earlier save's failure would cost us this one too.
  TRY(await_save());
  const std::string blob = identity_.encode();
  const Status begun =
      check(headrace_engine_save(&rank_->engine(), folder_.c_str(), blob.data(), std::ssize(blob)));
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
