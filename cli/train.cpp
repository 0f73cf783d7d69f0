#include "cli/train.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/checkpoints.hpp"
#include "cli/failure.hpp"
#include "cli/interruption.hpp"
#include "cli/launch/process.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "cli/report/text.hpp"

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
  const std::string data = fmt::format("data    {}: {} of {} predictions", options.data,
                                       counted(headrace_dataset_rows(plan.data.get()), "row"),
                                       headrace_dataset_predictions(plan.data.get()));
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

class Training {
 public:
  Training(const JobOptions& options, Rank& rank, std::optional<Output> output,
           Checkpoints checkpoints)
      : options_(options),
        rank_(rank),
        plan_(rank.plan()),
        output_(std::move(output)),
        checkpoints_(std::move(checkpoints)),
        reached_(checkpoints_.start().position),
        last_update_(reached_.steps) {}

  Result<int> run() {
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
    if (progress_) {
      progress_->finish();
    }
    if (has_diverged()) {
      return report_divergence();
    }
    if (options_.save_every || options_.resume || rank_.interruption()) {
      TRY(save_checkpoint());
      TRY(checkpoints_.await_save());
    }
    if (reached_.steps < last_step_) {
      return report_interruption(*rank_.interruption());
    }
    TRY(save_model());
    return EXIT_SUCCESS;
  }

 private:
  using Clock = Deadline::Clock;

  [[nodiscard]] bool has_diverged() const {
    // More than a falling loss scale skips before it has found its level.
    constexpr std::int64_t most_overflows = 100;
    return overflows_ == most_overflows;
  }

  [[nodiscard]] bool goes_on() const {
    return reached_.steps < last_step_ && !rank_.interruption() && !has_diverged();
  }

  Status introduce() {
    progress_.emplace(reached_, last_step_,
                      headrace_config_has(plan_.config.get(), "steps_per_print") != 0);
    progress_->say(TRY(describe(options_, rank_, checkpoints_.start(), last_step_)));
    if (options_.resume) {
      TRY(output_->rewind(reached_.steps));
      progress_->say(describe_resumption(checkpoints_, last_step_));
    }
    return {};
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
      count_overflows(*record);
      if (plan_.evaluation_data &&
          reached_.steps % options_.evaluate_every.value_or(last_step_) == 0) {
        TRY(evaluate());
        step_began_ = Clock::now();
      }
      // Last, so that all that belongs to a checkpoint's step is in the logs. Weights that may be
      // ruined must not push out the checkpoints from before.
      if (options_.save_every && reached_.steps % *options_.save_every == 0 && overflows_ == 0) {
        TRY(save_checkpoint());
      }
    }
    return {};
  }

  // Every rank has the same record, so all stop together.
  void count_overflows(const StepRecord& record) {
    if (!record.skipped) {
      overflows_ = 0;
      last_update_ = reached_.steps;
    } else if (record.score.weight > 0) {
      ++overflows_;
    }
  }

  // Only the rank that writes fails, and so ends the job once its logs are whole.
  Result<int> report_divergence() {
    TRY(checkpoints_.await_save());
    if (!rank_.is_speaker()) {
      return EXIT_SUCCESS;
    }
    return fail(Code::overflow,
                "training has diverged: since step {}, {} steps in a row had a loss or gradient "
                "that was not finite; lower the learning rate, or set gradient_clipping",
                last_update_, overflows_);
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
    const std::string folder = std::filesystem::path(options_.out) / Output::model_name;
    TRY(rank_.save_model(folder));
    if (rank_.is_speaker()) {
      progress_->say(fmt::format("saved the model in {}", folder));
    }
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
  Checkpoints checkpoints_;
  Position reached_;
  std::int64_t last_update_;
  std::int64_t overflows_ = 0;  // Steps since that one that were skipped for values not finite.
  std::int64_t last_step_ = 0;
  Clock::time_point step_began_;
};

}  // namespace

Result<int> train(const JobOptions& options, Rank& rank) {
  std::optional<Output> output;
  if (rank.is_speaker()) {
    output.emplace(TRY(Output::claim(options)));
  }
  Checkpoints checkpoints = TRY(Checkpoints::open(options, rank));
  return Training(options, rank, std::move(output), std::move(checkpoints)).run();
}

}  // namespace headrace::cli
