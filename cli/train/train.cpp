#include "cli/train/train.hpp"

#include <fmt/format.h>

#include "cli/launch/failure.hpp"
#include "cli/launch/process.hpp"
#include "cli/terminal.hpp"
#include "cli/train/claim.hpp"
#include "cli/train/job_data.hpp"
#include "cli/train/job_order.hpp"
#include "cli/train/opening.hpp"
#include "cli/train/out.hpp"
#include "cli/train/progress.hpp"
#include "cli/train/score.hpp"
#include "cli/train/superseded.hpp"
#include "cli/train/weight_trial.hpp"
#include "report/text.hpp"

namespace headrace::cli {
namespace {

using report::counted;

// A resumed job goes on with its checkpoint's.
Result<std::int64_t> seed_of(const JobPlan& plan, const headrace_checkpoint* loaded) {
  return loaded != nullptr ? headrace_checkpoint_seed(loaded)
                           : integer_of(*plan.config, "headrace.seed");
}

Result<std::string> describe_weights(const JobPlan& plan, const headrace_checkpoint* loaded) {
  if (loaded != nullptr) {
    return std::string("with the checkpoint's weights");
  }
  if (headrace_model_has_weights(plan.model.get()) != 0) {
    return std::string("with its weights");
  }
  return fmt::format("random weights from seed {}", TRY(seed_of(plan, loaded)));
}

Result<std::string> describe_model(const JobOptions& options, const JobPlan& plan,
                                   const headrace_checkpoint* loaded) {
  const std::int64_t all = headrace_model_parameter_elements(plan.model.get());
  const std::int64_t trainable = headrace_model_trainable_elements(plan.model.get());
  std::string text =
      fmt::format("model   {}: {:.2f}M parameters, {}", options.model,
                  static_cast<double>(all) / 1e6, TRY(describe_weights(plan, loaded)));
  if (options.quantization) {
    text += ", and its projections in " + *options.quantization;
  }
  if (options.has_adapter()) {
    text += fmt::format(
        "\nadapter {}: {} trainable parameters, {:.2f}% of all",
        options.lora_rank ? fmt::format("LoRA of rank {}", *options.lora_rank) : options.adapter,
        trainable, 100 * static_cast<double>(trainable) / static_cast<double>(all));
  }
  return text;
}

std::string checkpoint_folder(const JobOptions& options) {
  return std::filesystem::path(options.out) / out_folder::checkpoints_name;
}

std::string describe_resumption(const JobOptions& options, const OpenJob& opened) {
  const headrace_checkpoint* loaded = opened.checkpoint.get();
  if (loaded == nullptr) {
    return fmt::format("resume  from the beginning, as {} holds no checkpoint",
                       checkpoint_folder(options));
  }
  const std::int64_t step = headrace_job_step(opened.job.get());
  return fmt::format("resume  after step {}, from {}, with its seed {}{}", step,
                     headrace_checkpoint_path(loaded), headrace_checkpoint_seed(loaded),
                     step >= headrace_job_last_step(opened.job.get()) ? "; no step is left" : "");
}

Result<std::string> describe(const JobOptions& options, const Rank& rank,
                             const headrace_checkpoint* loaded, std::int64_t steps) {
  const JobPlan& plan = rank.plan();
  const headrace_config& config = *plan.config;
  const std::string model = TRY(describe_model(options, plan, loaded));
  std::string data = "data    " + describe_data(options, options.data, *plan.data);
  if (options.evaluation_data) {
    data += "\neval    " + describe_data(options, *options.evaluation_data, *plan.evaluation_data);
  }
  const std::string batches =
      fmt::format("plan    {} of {}, in micro-batches of {}, with {}", counted(steps, "step"),
                  counted(TRY(integer_of(config, "train_batch_size")),
                          headrace_dataset_is_packed(plan.data.get()) != 0 ? "record" : "row"),
                  TRY(integer_of(config, "train_micro_batch_size_per_gpu")),
                  TRY(get<const char*>(headrace_config_get_text, &config, "optimizer.type")));
  const Owned<headrace_plan> chosen = TRY(rank.chosen_plan());
  std::string order =
      fmt::format("order   {}; expecting {:.1f} ms a step before the update",
                  describe_order(*chosen), 1000 * headrace_engine_expected_seconds(&rank.engine()));
  if (const std::string_view hardware = headrace_plan_hardware(chosen.get()); !hardware.empty()) {
    order += fmt::format("\nspeeds  {}; expecting {:.1f} ms a whole step", hardware,
                         1000 * headrace_plan_step_seconds(chosen.get()));
  }
  return fmt::format("{}\n{}\nlayout  {}\n{}\nmemory  {}\n{}", model, data,
                     TRY(describe_layout(config)), order, TRY(describe_memory(*chosen)), batches);
}

// Does the tasks of a job, and tells the user how it goes.
class Training {
 public:
  Training(const JobOptions& options, Rank& rank) : options_(options), rank_(rank) {}

  Result<int> run() {
    Result<int> status = train_and_save();
    if (status.ok()) {
      // While the job lives, a first signal cannot kill a rank that the others still wait for.
      TRY(rank_.barrier());
      return status;
    }
    if (status.error().code == Code::overflow) {
      finish_progress();
    }
    // Our own launcher would not wait for this, and does it afterwards.
    if (progress_ && !options_.handover) {
      report_on_failed_job(options_.out);
    }
    if (status.error().code != Code::overflow) {
      return status;
    }
    Error error = status.error();
    if (const int signal = headrace_job_stop_reason(job()); signal > 0) {
      error.message =
          fmt::format("{} and not saved, since {}", describe_stop(signal), error.message);
    }
    error.message += fmt::format(
        "; no model was saved. Give a lower learning rate with --resume, or with --resume-from and "
        "an earlier checkpoint in {}",
        checkpoint_folder(options_));
    // One that names its rank has reached the others already.
    return error.rank == Error::no_rank ? fail_together(error) : error;
  }

 private:
  [[nodiscard]] headrace_job* job() const { return opened_.job.get(); }

  Result<int> train_and_save() {
    opened_ = TRY(open_job(options_, rank_));
    const JobPlan& plan = rank_.plan();
    if (!options_.in_order) {
      const auto seed = static_cast<std::uint64_t>(TRY(seed_of(plan, opened_.checkpoint.get())));
      TRY(check(headrace_dataset_shuffle(plan.data.get(), seed)));
    }
    if (rank_.is_rank_zero()) {
      TRY(introduce());
    }
    std::int32_t task = opened_.first_task;
    while (task != HEADRACE_TASK_DONE && task != HEADRACE_TASK_STOPPED) {
      TRY(perform(task));
      task = TRY(advance());
    }
    loader_.reset();
    finish_progress();
    if (task == HEADRACE_TASK_DONE) {
      TRY(save_result());
    }
    if (const auto line = progress_ ? locate_report(options_.out) : std::nullopt) {
      progress_->say(*line);
    }
    return task == HEADRACE_TASK_DONE ? EXIT_SUCCESS : report_interruption();
  }

  Status perform(std::int32_t task) {
    if (task == HEADRACE_TASK_TRAIN) {
      return take_step();
    }
    if (task == HEADRACE_TASK_ADOPT_LAYERS) {
      if (progress_) {
        progress_->say(headrace_engine_move_description(&rank_.engine()));
      }
      return {};
    }
    return task == HEADRACE_TASK_EVALUATE ? evaluate() : check_weights();
  }

  // The model is still worth saving if the last checkpoint could not be.
  Result<std::int32_t> advance() {
    Result<std::int32_t> task = next_task(*job());
    if (const Owned<headrace_result> step = std::move(step_); step && progress_) {
      progress_->show(*step, TRY(rank_.totals()), headrace_job_seconds(job()));
    }
    if (task.ok() || (task.error().code != Code::file && task.error().code != Code::memory)) {
      return task;
    }
    const std::int32_t end = TRY(next_task(*job()));
    is_checkpointed_ = false;
    if (rank_.is_rank_zero()) {
      print_to_stderr(fmt::format("warning: {}\n", task.error().message));
    }
    return end;
  }

  Status take_step() {
    if (!loader_ || headrace_job_rows_taken(job()) == 0) {
      loader_.reset();
      loader_.emplace(TRY(rank_.start_pass(*rank_.plan().data, headrace_job_epoch(job()),
                                           headrace_job_rows_taken(job()))));
    }
    step_ = TRY(rank_.train_step(*loader_));
    if (!std::exchange(has_trained_, true)) {
      note_taking_part(options_);
    }
    return {};
  }

  Status evaluate() {
    const Owned<headrace_result> result = TRY(rank_.score(*rank_.plan().evaluation_data));
    if (progress_) {
      progress_->say(fmt::format("evaluation at step {}: {}", headrace_job_step(job()),
                                 score_as_text(*result)));
    }
    return {};
  }

  // Weights can be finite and still ruined, and no step has tried them since the last update.
  Status check_weights() {
    if (TRY(try_weights(rank_.plan(), rank_.engine()))) {
      return {};
    }
    return fail(Code::overflow,
                "training has diverged: the weights after step {} give a loss that is not finite",
                headrace_job_step(job()));
  }

  // For what all ranks find alike. The others wait for the rank that writes to end the job, so that
  // its logs are whole and there is one message.
  Error fail_together(const Error& error) {
    const Status waited = rank_.is_rank_zero() ? Status() : rank_.barrier();
    return waited.ok() ? error : waited.error();
  }

  Status save_result() {
    if (const Totals totals = TRY(rank_.totals()); totals.skipped_steps == totals.steps) {
      return fail_together(fail(
          Code::argument,
          "no step has made an update, so no model was saved; does {} have any labelled token?",
          options_.data));
    }
    if (options_.has_adapter()) {
      TRY(save_folder(adapter_name, &Rank::save_adapter));
    }
    if (!options_.has_adapter() || options_.merge) {
      TRY(save_folder(model_name, &Rank::save_model));
    }
    return {};
  }

  Status save_folder(const char* name, Status (Rank::*save)(const std::string&)) {
    const std::filesystem::path out = options_.out;
    const std::string path = out / name;
    if (!progress_) {
      return (rank_.*save)(path);
    }
    const SupersededModel before =
        TRY(SupersededModel::keep(path, out / out_folder::superseded_name));
    const Status saved = (rank_.*save)(path);
    const std::optional<std::string> earlier = before.settle();
    TRY(saved);
    progress_->say(fmt::format("saved the {} in {}{}", name, path,
                               earlier ? ", and kept the one before in " + *earlier : ""));
    return {};
  }

  Status introduce() {
    const std::int64_t steps = headrace_job_last_step(job());
    progress_.emplace(TRY(rank_.totals()), steps,
                      headrace_config_has(rank_.plan().config.get(), "steps_per_print") != 0);
    progress_->say(TRY(describe(options_, rank_, opened_.checkpoint.get(), steps)));
    if (options_.resume) {
      progress_->say(describe_resumption(options_, opened_));
      for (const std::string& change : opened_.changes) {
        progress_->say("changed " + change);
      }
    }
    return {};
  }

  void finish_progress() {
    if (progress_ && !std::exchange(has_finished_progress_, true)) {
      progress_->finish();
    }
  }

  // Gives the status to exit with.
  [[nodiscard]] int report_interruption() const {
    const int signal = headrace_job_stop_reason(job());
    if (rank_.is_rank_zero()) {
      const std::string fate = is_checkpointed_ ? fmt::format("is saved in {}; go on with --resume",
                                                              checkpoint_folder(options_))
                                                : "could not be saved";
      report_failure(fmt::format("{} after step {}, which {}", describe_stop(signal),
                                 headrace_job_step(job()), fate));
    }
    return Ending{.by_signal = true, .number = signal}.status();
  }

  const JobOptions& options_;
  Rank& rank_;
  OpenJob opened_;
  std::optional<Loader> loader_;
  Owned<headrace_result> step_;       // Until the job has timed it.
  std::optional<Progress> progress_;  // On rank 0.
  bool has_trained_ = false;
  bool has_finished_progress_ = false;
  bool is_checkpointed_ = true;
};

}  // namespace

Result<int> train(const JobOptions& options, Rank& rank) { return Training(options, rank).run(); }

}  // namespace headrace::cli
