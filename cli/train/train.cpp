#include "cli/train/train.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/launch/failure.hpp"
#include "cli/launch/interruption.hpp"
#include "cli/launch/process.hpp"
#include "cli/report/text.hpp"
#include "cli/terminal.hpp"
#include "cli/train/job_data.hpp"
#include "cli/train/progress.hpp"
#include "job/job.hpp"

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

// A resumed job goes on with its checkpoint's.
Result<std::int64_t> seed_of(const JobPlan& plan, const job::Start& start) {
  return start.checkpoint ? start.checkpoint->seed : integer_of(*plan.config, "headrace.seed");
}

Result<std::string> describe_weights(const JobPlan& plan, const job::Start& start) {
  if (start.checkpoint) {
    return std::string("with the checkpoint's weights");
  }
  if (headrace_model_has_weights(plan.model.get()) != 0) {
    return std::string("with its weights");
  }
  return fmt::format("random weights from seed {}", TRY(seed_of(plan, start)));
}

Result<std::string> describe_model(const JobOptions& options, const JobPlan& plan,
                                   const job::Start& start) {
  const std::int64_t all = headrace_model_parameter_elements(plan.model.get());
  const std::int64_t trainable = headrace_model_trainable_elements(plan.model.get());
  std::string text =
      fmt::format("model   {}: {:.2f}M parameters, {}", options.model,
                  static_cast<double>(all) / 1e6, TRY(describe_weights(plan, start)));
  if (options.has_adapter()) {
    text += fmt::format(
        "\nadapter {}: {} trainable parameters, {:.2f}% of all",
        options.lora_rank ? fmt::format("LoRA of rank {}", *options.lora_rank) : options.adapter,
        trainable, 100 * static_cast<double>(trainable) / static_cast<double>(all));
  }
  return text;
}

std::string describe_resumption(const job::Job& job) {
  const job::Start& start = job.start();
  if (!start.checkpoint) {
    return fmt::format("resume  from the beginning, as {} holds no checkpoint",
                       job.checkpoint_folder());
  }
  return fmt::format("resume  after step {}, from {}, with its seed {}{}", start.position.steps,
                     start.checkpoint->path, start.checkpoint->seed,
                     start.position.steps >= job.last_step() ? "; no step is left" : "");
}

Result<std::string> describe(const JobOptions& options, const Rank& rank, const job::Start& start,
                             std::int64_t steps) {
  const JobPlan& plan = rank.plan();
  const headrace_config& config = *plan.config;
  const std::string model = TRY(describe_model(options, plan, start));
  std::string data = "data    " + describe_data(options, options.data, *plan.data);
  if (options.evaluation_data) {
    data += "\neval    " + describe_data(options, *options.evaluation_data, *plan.evaluation_data);
  }
  const bool is_on_gpu = TRY(uses_gpu(config));
  const std::string threads = counted(TRY(integer_of(config, "headrace.threads")), "thread");
  const std::string layout = fmt::format(
      "layout  {} x {}, {}", counted(TRY(integer_of(config, "pipeline.stages")), "stage"),
      counted(TRY(integer_of(config, "headrace.replicas")), "replica"),
      is_on_gpu ? "on CUDA" : threads + " a rank");
  const std::string batches =
      fmt::format("plan    {} of {}, in micro-batches of {}, with {}", counted(steps, "step"),
                  counted(TRY(integer_of(config, "train_batch_size")),
                          headrace_dataset_is_packed(plan.data.get()) != 0 ? "record" : "row"),
                  TRY(integer_of(config, "train_micro_batch_size_per_gpu")),
                  TRY(get<const char*>(headrace_config_get_text, &config, "optimizer.type")));
  const std::string order =
      describe_schedule(rank.engine(), headrace_graph_layer_count(plan.graph.get()));
  return fmt::format("{}\n{}\n{}\norder   {}\n{}", model, data, layout, order, batches);
}

// Runs the steps of a job, and tells the user how it goes.
class Training final : job::Observer {
 public:
  Training(const JobOptions& options, Rank& rank) : options_(options), rank_(rank) {}

  Result<int> run() {
    job::Job job = TRY(job::Job::open(options_, rank_, *this));
    Result<int> status = train_and_save(job);
    if (status.ok() || status.error().code != Code::overflow) {
      return status;
    }
    finish_progress();
    Error error = status.error();
    error.message += fmt::format(
        "; no model was saved. Give a lower learning rate with --resume, or with --resume-from and "
        "an earlier checkpoint in {}",
        job.checkpoint_folder());
    return error;
  }

 private:
  Result<int> train_and_save(job::Job& job) {
    const JobPlan& plan = rank_.plan();
    if (!options_.in_order) {
      const auto seed = static_cast<std::uint64_t>(TRY(seed_of(plan, job.start())));
      TRY(check(headrace_dataset_shuffle(plan.data.get(), seed)));
    }
    // Until here a signal simply kills, as there is nothing to save.
    const StopOnSignal stop_on_signal(rank_.engine());
    if (rank_.is_rank_zero()) {
      TRY(introduce(job));
    }
    job.begin();
    while (job.goes_on()) {
      TRY(run_pass(job));
    }
    finish_progress();
    const job::Job::Outcome outcome = TRY(job.finish());
    if (outcome.saved.empty()) {
      return report_interruption(job, outcome);
    }
    if (progress_) {
      for (const auto& [name, path, earlier] : outcome.saved) {
        progress_->say(fmt::format("saved the {} in {}{}", name, path,
                                   earlier ? ", and kept the one before in " + *earlier : ""));
      }
    }
    return EXIT_SUCCESS;
  }

  Status run_pass(job::Job& job) {
    const Loader loader = TRY(rank_.start_pass(*rank_.plan().data, job.next_data()));
    while (job.goes_on()) {
      std::optional<job::StepRecord> record = TRY(rank_.train_step(loader));
      if (!record) {
        break;
      }
      TRY(job.end_step(*std::move(record)));
    }
    return {};
  }

  Status introduce(const job::Job& job) {
    progress_.emplace(job.reached(), job.last_step(),
                      headrace_config_has(rank_.plan().config.get(), "steps_per_print") != 0);
    progress_->say(TRY(describe(options_, rank_, job.start(), job.last_step())));
    if (options_.resume) {
      progress_->say(describe_resumption(job));
      for (const std::string& change : job.start().changes) {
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
  [[nodiscard]] int report_interruption(const job::Job& job,
                                        const job::Job::Outcome& outcome) const {
    const int signal = *rank_.stop_signal();
    if (rank_.is_rank_zero()) {
      const std::string fate =
          outcome.is_checkpointed
              ? fmt::format("is saved in {}; go on with --resume", job.checkpoint_folder())
              : "could not be saved";
      report_failure(fmt::format("{} after step {}, which {}", describe_stop(signal),
                                 job.reached().steps, fate));
    }
    return Ending{.by_signal = true, .number = signal}.status();
  }

  void on_step(const job::StepRecord& record) override { progress_->show(record); }

  void on_evaluation(const job::EvaluationRecord& record) override {
    progress_->say(fmt::format("evaluation at step {}: {}", record.step, to_text(record.score)));
  }

  void on_note(const std::string& note) override { print_note(note); }

  void on_warning(const std::string& warning) override {
    print_to_stderr(fmt::format("warning: {}\n", warning));
  }

  const JobOptions& options_;
  Rank& rank_;
  std::optional<Progress> progress_;  // On rank 0.
  bool has_finished_progress_ = false;
};

}  // namespace

Result<int> train(const JobOptions& options, Rank& rank) {
  if (rank.plan().evaluation_data && headrace_engine_owns_layer(&rank.engine(), 0) != 0) {
    // Left to the first evaluation, it could not tell a file that was touched from one that
    // changed.
    TRY(get<std::uint64_t>(headrace_dataset_fingerprint, rank.plan().evaluation_data.get()));
  }
  return Training(options, rank).run();
}

}  // namespace headrace::cli
