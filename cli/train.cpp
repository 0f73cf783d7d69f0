#include "cli/train.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "cli/checkpoints.hpp"
#include "cli/failure.hpp"
#include "cli/interruption.hpp"
#include "cli/launch/process.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "cli/report/text.hpp"
#include "cli/superseded.hpp"
#include "cli/weight_trial.hpp"

namespace headrace::cli {
namespace {

using report::counted;

// For example "zb-v, layers 0-3 and 14-17 | 4-13; expecting 1012 ms a step before the update".
std::string describe_schedule(const headrace_engine& engine, int layers) {
  std::vector<std::string> stages(headrace_engine_axis_size(&engine, "stage"));
  for (int first = 0, last = 0; first < layers; first = ++last) {
    while (headrace_engine_layer_chunk(&engine, last + 1) ==
           headrace_engine_layer_chunk(&engine, first)) {
      ++last;
    }
    std::string& own = stages[headrace_engine_layer_stage(&engine, first)];
    own += fmt::format("{}{}", own.empty() ? "" : " and ", first);
    own += last > first ? fmt::format("-{}", last) : "";
  }
  return fmt::format("{}, layers {}; expecting {:.1f} ms a step before the update",
                     headrace_engine_schedule(&engine), fmt::join(stages, " | "),
                     1000 * headrace_engine_expected_seconds(&engine));
}

std::string describe_weights(const headrace_model& model, const Start& start) {
  if (start.checkpoint) {
    return "with the checkpoint's weights";
  }
  if (headrace_model_has_weights(&model) != 0) {
    return "with its weights";
  }
  return fmt::format("random weights from seed {}", start.seed);
}

std::string describe_resumption(const Checkpoints& checkpoints, std::int64_t steps) {
  const Start& start = checkpoints.start();
  if (!start.checkpoint) {
    return fmt::format("resume  from the beginning, as {} holds no checkpoint",
                       checkpoints.folder());
  }
  return fmt::format("resume  after step {}, from {}, with its seed {}{}", start.position.steps,
                     *start.checkpoint, start.seed,
                     start.position.steps >= steps ? "; no step is left" : "");
}

Result<std::string> describe(const JobOptions& options, const Rank& rank, const Start& start,
                             std::int64_t steps) {
  const JobPlan& plan = rank.plan();
  const headrace_config& config = *plan.config;
  const std::string model =
      fmt::format("model   {}: {:.2f}M parameters, {}", options.model,
                  static_cast<double>(headrace_model_parameter_elements(plan.model.get())) / 1e6,
                  describe_weights(*plan.model, start));
  std::string data = "data    " + describe_data(options.data, *plan.data);
  if (options.evaluation_data) {
    data += "\neval    " + describe_data(*options.evaluation_data, *plan.evaluation_data);
  }
  const bool is_on_gpu = TRY(uses_gpu(config));
  const std::string threads = counted(TRY(integer_of(config, "headrace.threads")), "thread");
  const std::string layout = fmt::format(
      "layout  {} x {}, {}", counted(TRY(integer_of(config, "pipeline.stages")), "stage"),
      counted(TRY(integer_of(config, "headrace.replicas")), "replica"),
      is_on_gpu ? "on CUDA" : threads + " a rank");
  const std::string batches =
      fmt::format("plan    {} of {}, in micro-batches of {}, with {}", counted(steps, "step"),
                  counted(TRY(integer_of(config, "train_batch_size")), "row"),
                  TRY(integer_of(config, "train_micro_batch_size_per_gpu")),
                  TRY(get<const char*>(headrace_config_get_text, &config, "optimizer.type")));
  const std::string order =
      describe_schedule(rank.engine(), headrace_graph_layer_count(plan.graph.get()));
  return fmt::format("{}\n{}\n{}\norder   {}\n{}", model, data, layout, order, batches);
}

Result<bool> has_dynamic_loss_scale(const headrace_config& config) {
  return TRY(integer_of(config, "fp16.enabled")) != 0 &&
         TRY(get<double>(headrace_config_get_real, &config, "fp16.loss_scale")) == 0;
}

class Training {
 public:
  Training(const JobOptions& options, Rank& rank, std::optional<Output> output,
           Checkpoints checkpoints)
      : options_(options),
        rank_(rank),
        plan_(rank.plan()),
        output_(std::move(output)),
        checkpoints_(std::move(checkpoints)),
        reached_(checkpoints_.start().position) {}

  Result<int> run() {
    Result<int> status = train_and_save();
    if (status.ok() || status.error().code != Code::overflow) {
      return status;
    }
    finish_progress();
    Error error = status.error();
    error.message += fmt::format(
        "; no model was saved. Give a lower learning rate with --resume, or with --resume-from and "
        "an earlier checkpoint in {}",
        checkpoints_.folder());
    return error;
  }

 private:
  using Clock = Deadline::Clock;

  Result<int> train_and_save() {
    last_step_ = TRY(last_step(options_, plan_, reached_));
    if (!options_.in_order) {
      const auto seed = static_cast<std::uint64_t>(checkpoints_.start().seed);
      TRY(check(headrace_dataset_shuffle(plan_.data.get(), seed)));
    }
    // Until here a signal simply kills, as there is nothing to save.
    catch_interruptions();
    if (rank_.is_speaker()) {
      TRY(introduce());
    }
    step_began_ = Clock::now();
    while (goes_on()) {
      TRY(run_pass());
    }
    finish_progress();
    TRY(check_weights());
    if (options_.save_every || options_.resume || rank_.interruption()) {
      TRY(save_checkpoint());
      TRY(checkpoints_.await_save());
    }
    if (reached_.steps < last_step_) {
      return report_interruption(*rank_.interruption());
    }
    TRY(check_has_learned());
    TRY(save_model());
    return EXIT_SUCCESS;
  }

  [[nodiscard]] std::filesystem::path path_in_out(const char* name) const {
    return std::filesystem::path(options_.out) / name;
  }

  [[nodiscard]] bool goes_on() const {
    return reached_.steps < last_step_ && !rank_.interruption();
  }

  Status introduce() {
    progress_.emplace(reached_, last_step_,
                      headrace_config_has(plan_.config.get(), "steps_per_print") != 0);
    progress_->say(TRY(describe(options_, rank_, checkpoints_.start(), last_step_)));
    if (options_.resume) {
      output_->rewind(reached_.steps);
      progress_->say(describe_resumption(checkpoints_, last_step_));
      for (const std::string& change : checkpoints_.start().changes) {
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

  Status run_pass() {
    const Loader loader = TRY(rank_.start_pass(*plan_.data, reached_.samples));
    while (goes_on()) {
      std::optional<StepRecord> record = TRY(rank_.train_step(loader));
      if (!record) {
        break;
      }
      // From end to end, so that the steps' times leave out nothing but evaluation.
      const Clock::time_point now = Clock::now();
      record->seconds = Seconds(now - std::exchange(step_began_, now)).count();
      reached_ = record->reached;
      if (rank_.is_speaker()) {
        output_->write(*record);
        progress_->show(*record);
      }
      TRY(watch_for_divergence(*record));
      if (plan_.evaluation_data &&
          reached_.steps % options_.evaluate_every.value_or(last_step_) == 0) {
        TRY(evaluate());
        step_began_ = Clock::now();
      }
      // Last, so that all that belongs to a checkpoint's step is in the logs. Weights that may be
      // ruined must not push out the checkpoints from before.
      if (options_.save_every && reached_.steps % *options_.save_every == 0 && !diverged_at_) {
        TRY(check_weights());
        TRY(save_checkpoint());
      }
    }
    return {};
  }

  // Every rank has the same record, so all decide alike.
  Status watch_for_divergence(const StepRecord& record) {
    if (record.score.weight == 0) {
      return {};
    }
    // A dynamic loss scale finds its level by skipping steps.
    const bool may_skip = TRY(has_dynamic_loss_scale(*plan_.config));
    if (std::isfinite(record.score.loss) && (!record.skipped || may_skip)) {
      diverged_at_.reset();
      return {};
    }
    diverged_at_ = diverged_at_.value_or(reached_.steps);
    // The engine ends a job that stays so, which must not cut the last good save short.
    return checkpoints_.await_save();
  }

  // Fails unless the weights are fit to be saved.
  Status check_weights() {
    if (std::exchange(checked_step_, reached_.steps) == reached_.steps) {
      return {};
    }
    TRY(checkpoints_.await_save());
    if (diverged_at_) {
      return fail_for_divergence(fmt::format(
          "since step {}, the loss or the gradient has not been finite", *diverged_at_));
    }
    if (!TRY(weights_give_finite_loss(rank_))) {
      return fail_for_divergence(
          fmt::format("the weights after step {} give a loss that is not finite", reached_.steps));
    }
    return {};
  }

  Status check_has_learned() {
    const auto skipped =
        TRY(get<std::int64_t>(headrace_engine_counter, &rank_.engine(), "skipped_steps"));
    if (skipped < reached_.steps) {
      return {};
    }
    return fail_together(
        fail(Code::argument,
             "no step has made an update, so no model was saved; does {} have any labelled token?",
             options_.data));
  }

  // The others wait for the rank that writes to end the job, so that its logs are whole.
  Status fail_together(const Error& error) {
    return rank_.is_speaker() ? Status(error) : rank_.barrier();
  }

  Status fail_for_divergence(const std::string& symptom) {
    const std::optional<int> signal = rank_.interruption();
    const std::string stop = signal ? describe_stop(*signal) + " and not saved, since " : "";
    return fail_together(fail(Code::overflow, "{}training has diverged: {}", stop, symptom));
  }

  Status evaluate() {
    const Score score = TRY(rank_.evaluate(*plan_.evaluation_data));
    if (rank_.is_speaker()) {
      output_->write(EvaluationRecord{.step = reached_.steps, .score = score});
      progress_->say(fmt::format("evaluation at step {}: {}", reached_.steps, to_text(score)));
    }
    return {};
  }

  Status save_checkpoint() {
    if (rank_.is_speaker()) {
      output_->sync();
    }
    return checkpoints_.save(reached_.steps);
  }

  Status save_model() {
    const std::filesystem::path folder = path_in_out(Output::model_name);
    if (!rank_.is_speaker()) {
      return rank_.save_model(folder);
    }
    const SupersededModel earlier =
        TRY(SupersededModel::keep(folder, path_in_out(Output::superseded_name)));
    const Status saved = rank_.save_model(folder);
    const std::optional<std::filesystem::path> kept = earlier.settle();
    TRY(saved);
    progress_->say(fmt::format("saved the model in {}{}", folder.string(),
                               kept ? ", and kept the one before in " + kept->string() : ""));
    return {};
  }

  // Gives the status to exit with.
  [[nodiscard]] int report_interruption(int signal) const {
    if (rank_.is_speaker()) {
      const std::string outcome =
          checkpoints_.saved_step() == reached_.steps
              ? fmt::format("is saved in {}; go on with --resume", checkpoints_.folder())
              : "could not be saved";
      report_failure(fmt::format("{} after step {}, which {}", describe_stop(signal),
                                 reached_.steps, outcome));
    }
    return Ending{.by_signal = true, .number = signal}.status();
  }

  const JobOptions& options_;
  Rank& rank_;
  const JobPlan& plan_;
  std::optional<Output> output_;  // These two are on the rank that speaks and writes.
  std::optional<Progress> progress_;
  bool has_finished_progress_ = false;
  Checkpoints checkpoints_;
  Position reached_;
  std::optional<std::int64_t> diverged_at_;  // The first of the last steps that were not finite.
  std::optional<std::int64_t> checked_step_;
  std::int64_t last_step_ = 0;
  Clock::time_point step_began_;
};

}  // namespace

Result<int> train(const JobOptions& options, Rank& rank) {
  std::optional<Output> output;
  if (rank.is_speaker()) {
    output.emplace(TRY(Output::claim(options)));
  }
  if (rank.plan().evaluation_data && headrace_engine_owns_layer(&rank.engine(), 0) != 0) {
    // Left to the first evaluation, it could not tell a file that was touched from one that
    // changed.
    TRY(get<std::uint64_t>(headrace_dataset_fingerprint, rank.plan().evaluation_data.get()));
  }
  Checkpoints checkpoints = TRY(Checkpoints::open(options, rank));
  return Training(options, rank, std::move(output), std::move(checkpoints)).run();
}

}  // namespace headrace::cli
