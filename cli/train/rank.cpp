#include "cli/train/rank.hpp"

#include <algorithm>
#include <cmath>

#include "base/hash.hpp"
#include "cli/launch/process.hpp"
#include "cli/terminal.hpp"
#include "cli/train/job_data.hpp"
#include "cli/train/job_model.hpp"
#include "cli/train/weight_trial.hpp"

namespace headrace::cli {
namespace {

job::Score score_of(const headrace_result& result) {
  return {.loss = headrace_result_loss(&result), .weight = headrace_result_weight(&result)};
}

// On a micro-batch like the data's usual one.
Status measure_layers(const JobPlan& plan) {
  const headrace_dataset* data = plan.data.get();
  const auto labels = static_cast<double>(std::max<std::int64_t>(headrace_dataset_labels(data), 1));
  TRY(check(headrace_model_set_labelled_share(
      plan.model.get(), labels / static_cast<double>(headrace_dataset_tokens(data)))));
  const std::int64_t rows = TRY(integer_of(*plan.config, job::micro_batch_key));
  return check(headrace_model_measure(plan.model.get(), plan.config.get(),
                                      std::min(rows, headrace_dataset_rows(data)),
                                      mean_length(*data), plan.graph.get()));
}

// Of the user's file, and of the tokens that have been made of it.
Result<std::uint64_t> fingerprint_of(const Owned<headrace_dataset>& data, const TokenFile& file) {
  if (!data) {
    return 0;
  }
  const std::uint64_t tokens = TRY(get<std::uint64_t>(headrace_dataset_fingerprint, data.get()));
  return file.source_hash ? mix(tokens, *file.source_hash) : tokens;
}

}  // namespace

Result<Rank> Rank::set_up(headrace_world& world, const JobOptions& options, JobPlan plan) {
  Rank rank(world, options, std::move(plan));
  const JobPlan& own = rank.plan_;
  // Only rank 0's costs count, and the others leave it the cores meanwhile.
  if (options.command == Command::train && rank.is_rank_zero()) {
    TRY(measure_layers(own));
  }
  rank.engine_ = TRY(own.make_engine(world));
  if (rank.is_rank_zero()) {
    own.print_notices();
  }
  return rank;
}

Status Rank::barrier() { return check(headrace_world_barrier(world_)); }

// A scheduler's length is fixed when its engine is made.
Status Rank::set_last_step(std::int64_t step, const std::string& folder) {
  if (!plan_.rate_follows_steps || step == plan_.steps) {
    return {};
  }
  engine_.reset();
  // A model serves one engine.
  plan_.model = TRY(open_model(*options_, *plan_.config));
  TRY(plan_.set_length(step));
  engine_ = TRY(plan_.make_engine(*world_));
  TRY(load_with(folder, 0));
  return {};
}

void Rank::take_news(const headrace_result& result) {
  print_to_stderr(headrace_result_warnings(&result));
  if (const int signal = headrace_result_stop_reason(&result); signal != 0 && !stop_signal_) {
    stop_signal_ = signal;
  }
}

std::optional<std::string> Rank::stop_reason() const {
  return stop_signal_ ? std::optional(describe_stop(*stop_signal_)) : std::nullopt;
}

// Reads all of the data and of the weights.
Result<job::JobIdentity> Rank::identity() const {
  job::JobIdentity identity{.rows = plan_.data_size.rows,
                            .predictions = headrace_dataset_predictions(plan_.data.get()),
                            .is_shuffled = !options_->in_order};
  identity.architecture = TRY(job::entries_in(headrace_model_architecture(plan_.model.get())));
  identity.data = TRY(fingerprint_of(plan_.data, options_->tokens));
  identity.evaluation_data =
      TRY(fingerprint_of(plan_.evaluation_data, options_->evaluation_tokens));
  identity.weights = TRY(get<std::uint64_t>(headrace_model_fingerprint, plan_.model.get()));
  return identity;
}

Result<job::Entries> Rank::layout() const {
  job::Entries entries;
  for (const char* key : job::layout_keys) {
    entries[key] = TRY(get<const char*>(headrace_config_get_text, plan_.config.get(), key));
  }
  return entries;
}

Result<std::int64_t> Rank::counter(const char* name) const {
  return get<std::int64_t>(headrace_engine_counter, engine_.get(), name);
}

Result<job::Position> Rank::position() const {
  return job::Position{.steps = TRY(counter("steps")),
                       .samples = TRY(counter("samples")),
                       .tokens = TRY(counter("tokens"))};
}

Result<std::optional<job::LoadedCheckpoint>> Rank::load(const std::string& folder,
                                                        bool is_optional) {
  const Owned<headrace_checkpoint> owned =
      TRY(load_with(folder, is_optional ? HEADRACE_LOAD_IF_PRESENT : 0));
  const headrace_checkpoint* loaded = owned.get();
  if (loaded == nullptr) {
    return std::nullopt;
  }
  const std::string_view blob(static_cast<const char*>(headrace_checkpoint_blob(loaded)),
                              static_cast<std::size_t>(headrace_checkpoint_blob_size(loaded)));
  return job::LoadedCheckpoint{.path = headrace_checkpoint_path(loaded),
                               .seed = headrace_checkpoint_seed(loaded),
                               .blob = std::string(blob)};
}

Status Rank::load_weights(const std::string& folder) {
  const Result<Owned<headrace_checkpoint>> loaded = load_with(folder, HEADRACE_LOAD_WEIGHTS_ONLY);
  if (loaded.ok()) {
    return {};
  }
  Error error = loaded.error();
  if (error.code == Code::mismatch && !options_->has_adapter()) {
    error.message += "; if a LoRA job saved it, give the same --lora or --adapter";
  }
  return error;
}

Status Rank::begin_save(const std::string& folder, std::string_view blob) {
  return check(headrace_engine_save(engine_.get(), folder.c_str(), blob.data(), std::ssize(blob)));
}

Status Rank::await_save() { return check(headrace_engine_await_save(engine_.get())); }

Result<bool> Rank::weights_give_finite_loss() { return try_weights(plan_, *engine_); }

Result<Owned<headrace_checkpoint>> Rank::load_with(const std::string& folder, std::uint32_t flags) {
  Owned<headrace_checkpoint> checkpoint =
      TRY(make<headrace_checkpoint>(headrace_engine_load, engine_.get(), folder.c_str(), flags));
  if (checkpoint && is_rank_zero()) {
    print_to_stderr(headrace_checkpoint_warnings(checkpoint.get()));
  }
  return checkpoint;
}

Result<Loader> Rank::start_pass(headrace_dataset& data, job::DataPosition next) {
  const std::int64_t rows = TRY(integer_of(*plan_.config, "train_micro_batch_size_per_gpu"));
  TRY(check(headrace_dataset_deal(&data, rows, headrace_engine_axis_index(engine_.get(), "replica"),
                                  headrace_engine_axis_size(engine_.get(), "replica"))));
  TRY(check(headrace_dataset_seek(&data, next.pass, next.row)));
  const bool is_fed = headrace_engine_owns_layer(engine_.get(), 0) != 0;
  return Loader::start(*world_, is_fed ? &data : nullptr);
}

std::vector<job::TimerRecord> Rank::timers_of(const headrace_result& result) const {
  std::vector<job::TimerRecord> records;
  for (int rank = 0; rank < headrace_world_size(world_); ++rank) {
    if (std::isnan(headrace_result_timer(&result, rank, headrace_library_timer_name(0)))) {
      continue;
    }
    job::TimerRecord record{.step = headrace_result_step(&result),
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

Result<std::optional<job::StepRecord>> Rank::train_step(const Loader& loader) {
  const Owned<headrace_result> result =
      TRY(make<headrace_result>(headrace_engine_train, engine_.get(), loader.queue(),
                                headrace_engine_accumulation_steps(engine_.get()), 0U,
                                headrace_model_compute, plan_.model.get()));
  if (headrace_result_is_end_of_data(result.get()) != 0) {
    return std::nullopt;
  }
  take_news(*result);
  return job::StepRecord{.reached = TRY(position()),
                         .score = score_of(*result),
                         .gradient_norm = headrace_result_gradient_norm(result.get()),
                         .learning_rate = headrace_result_learning_rate(result.get()),
                         .skipped = headrace_result_is_skipped(result.get()) != 0,
                         .timers = timers_of(*result),
                         .log = headrace_result_log(result.get())};
}

Result<job::Score> Rank::score(headrace_dataset& data) {
  // One run, so that the monitors get one point. No replica has more micro-batches than rows.
  const std::int64_t limit = headrace_dataset_rows(&data);
  const Loader loader = TRY(start_pass(data, {}));
  const Owned<headrace_result> result =
      TRY(make<headrace_result>(headrace_engine_evaluate, engine_.get(), loader.queue(), limit, 0U,
                                headrace_model_compute, plan_.model.get()));
  take_news(*result);
  return score_of(*result);
}

Status Rank::save_model(const std::string& folder) {
  return check(headrace_model_save(plan_.model.get(), engine_.get(), folder.c_str()));
}

Status Rank::save_adapter(const std::string& folder) {
  return check(headrace_model_save_adapter(plan_.model.get(), engine_.get(), folder.c_str(),
                                           options_->model.c_str()));
}

}  // namespace headrace::cli
