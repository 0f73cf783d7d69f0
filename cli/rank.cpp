#include "cli/rank.hpp"

#include <algorithm>
#include <cmath>

#include "cli/interruption.hpp"
#include "cli/terminal.hpp"

namespace headrace::cli {
namespace {

Score score_of(const headrace_result& result) {
  return {.loss = headrace_result_loss(&result), .weight = headrace_result_weight(&result)};
}

}  // namespace

Result<Rank> Rank::set_up(headrace_world& world, JobPlan plan, Task task) {
  Rank rank(world, std::move(plan));
  const JobPlan& own = rank.plan_;
  // Only rank 0's costs count, and the others leave it the cores meanwhile.
  if (task == Task::train && rank.is_speaker()) {
    const std::int64_t rows = TRY(integer_of(*own.config, "train_micro_batch_size_per_gpu"));
    TRY(check(headrace_model_measure(
        own.model.get(), own.config.get(), std::min(rows, headrace_dataset_rows(own.data.get())),
        headrace_dataset_predictions(own.data.get()), own.graph.get())));
  }
  TRY(rank.make_engine());
  if (rank.is_speaker()) {
    rank.print_notices();
  }
  return rank;
}

Status Rank::make_engine() {
  engine_ = TRY(
      make<headrace_engine>(headrace_engine_new, world_, plan_.config.get(), plan_.graph.get()));
  TRY(check(headrace_model_attach(plan_.model.get(), engine_.get(), plan_.config.get())));
  return barrier();
}

Status Rank::barrier() { return check(headrace_world_barrier(world_)); }

Status Rank::begin_again(const JobOptions& options, std::int64_t last_step) {
  engine_.reset();
  // A model serves one engine.
  plan_.model = TRY(open_model(options));
  TRY(plan_.set_length(last_step));
  return make_engine();
}

void Rank::print_notices() const {
  std::vector<std::string> notices = plan_.notices;
  for (int index = 0; index < headrace_model_notice_count(plan_.model.get()); ++index) {
    notices.emplace_back(headrace_model_notice(plan_.model.get(), index));
  }
  for (const std::string& notice : notices) {
    print_note(notice);
  }
}

Status Rank::take_news(const headrace_result& result) {
  print_to_stderr(headrace_result_warnings(&result));
  if (!interruption_) {
    interruption_ = TRY(interruption_in(result));
  }
  return {};
}

Result<Position> Rank::position() const {
  const auto counter = [this](const char* name) {
    return get<std::int64_t>(headrace_engine_counter, engine_.get(), name);
  };
  return Position{.steps = TRY(counter("steps")),
                  .samples = TRY(counter("samples")),
                  .tokens = TRY(counter("tokens"))};
}

Result<Owned<headrace_checkpoint>> Rank::load(const std::string& folder, std::uint32_t flags) {
  Owned<headrace_checkpoint> checkpoint =
      TRY(make<headrace_checkpoint>(headrace_engine_load, engine_.get(), folder.c_str(), flags));
  if (checkpoint && is_speaker()) {
    print_to_stderr(headrace_checkpoint_warnings(checkpoint.get()));
  }
  return checkpoint;
}

Result<Loader> Rank::start_pass(headrace_dataset& data, std::int64_t samples) {
  const std::int64_t rows = TRY(integer_of(*plan_.config, "train_micro_batch_size_per_gpu"));
  TRY(check(headrace_dataset_deal(&data, rows, headrace_engine_axis_index(engine_.get(), "replica"),
                                  headrace_engine_axis_size(engine_.get(), "replica"))));
  const std::int64_t pass_rows = headrace_dataset_rows(&data);
  TRY(check(headrace_dataset_seek(&data, samples / pass_rows, samples % pass_rows)));
  const bool is_fed = headrace_engine_owns_layer(engine_.get(), 0) != 0;
  return Loader::start(*world_, is_fed ? &data : nullptr);
}

std::vector<TimerRecord> Rank::timers_of(const headrace_result& result) const {
  std::vector<TimerRecord> records;
  for (int rank = 0; rank < headrace_world_size(world_); ++rank) {
    if (std::isnan(headrace_result_timer(&result, rank, headrace_library_timer_name(0)))) {
      continue;
    }
    TimerRecord record{.step = headrace_result_step(&result),
                       .rank = rank,
                       .stage = headrace_engine_rank_index(engine_.get(), rank, "stage"),
                       .replica = headrace_engine_rank_index(engine_.get(), rank, "replica")};
    for (int timer = 0; const char* name = headrace_library_timer_name(timer); ++timer) {
      record.milliseconds.emplace_back(name, headrace_result_timer(&result, rank, name));
    }
    records.push_back(std::move(record));
  }
  return records;
}

Result<std::optional<StepRecord>> Rank::train_step(const Loader& loader) {
  const Owned<headrace_result> result =
      TRY(make<headrace_result>(headrace_engine_train, engine_.get(), loader.queue(),
                                headrace_engine_accumulation_steps(engine_.get()), 0U,
                                compute_and_pass_on_signal, plan_.model.get()));
  if (headrace_result_is_end_of_data(result.get()) != 0) {
    return std::nullopt;
  }
  TRY(take_news(*result));
  return StepRecord{.reached = TRY(position()),
                    .score = score_of(*result),
                    .gradient_norm = headrace_result_gradient_norm(result.get()),
                    .learning_rate = headrace_result_learning_rate(result.get()),
                    .skipped = headrace_result_is_skipped(result.get()) != 0,
                    .timers = timers_of(*result),
                    .log = headrace_result_log(result.get())};
}

Result<Score> Rank::evaluate(headrace_dataset& data) {
  // One run, so that the monitors get one point. No replica has more micro-batches than rows.
  const std::int64_t limit = headrace_dataset_rows(&data);
  const Loader loader = TRY(start_pass(data, 0));
  const Owned<headrace_result> result =
      TRY(make<headrace_result>(headrace_engine_evaluate, engine_.get(), loader.queue(), limit, 0U,
                                compute_and_pass_on_signal, plan_.model.get()));
  TRY(take_news(*result));
  return score_of(*result);
}

Status Rank::save_model(const std::string& folder) {
  return check(headrace_model_save(plan_.model.get(), engine_.get(), folder.c_str()));
}

}  // namespace headrace::cli
