#include "cli/train/rank.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "cli/terminal.hpp"
#include "cli/train/job_costs.hpp"
#include "cli/train/job_model.hpp"
#include "cli/train/job_order.hpp"

namespace headrace::cli {
namespace {

// Before even the timing takes any memory.
Status check_fits(headrace_world& world, const JobPlan& plan) {
  const Result<Owned<headrace_plan>> fitted =
      make<headrace_plan>(headrace_world_plan, &world, plan.config.get(), plan.graph.get());
  if (fitted.ok()) {
    return {};
  }
  Error error = fitted.error();
  error.message = TRY(advised_in_flags(error.message, *plan.config));
  return error;
}

// Of the user's file, and of the tokens that have been made of it.
Result<std::uint64_t> fingerprint_of(const Owned<headrace_dataset>& data, const TokenFile& file) {
  if (!data) {
    return 0;
  }
  const std::uint64_t tokens = TRY(get<std::uint64_t>(headrace_dataset_fingerprint, data.get()));
  return file.source_hash ? mix(tokens, *file.source_hash) : tokens;
}

bool may_load_checkpoint(const JobOptions& options) { return options.resume || options.checkpoint; }

}  // namespace

Result<Rank> Rank::set_up(headrace_world& world, const JobOptions& options, JobPlan plan) {
  Rank rank(world, options, std::move(plan));
  const JobPlan& own = rank.plan_;
  if (rank.is_rank_zero()) {
    TRY(count_layers(options, own));
  }
  TRY(check_fits(world, own));
  if (options.command == Command::train) {
    TRY(time_layers_where_needed(world, own));
  }
  if (may_load_checkpoint(options)) {
    TRY(check(headrace_model_defer_weights(own.model.get())));
  }
  rank.engine_ = TRY(own.make_engine(world));
  if (rank.is_rank_zero()) {
    own.print_notices();
    const Owned<headrace_plan> chosen = TRY(rank.chosen_plan());
    if (const std::string choice = headrace_plan_choice(chosen.get()); !choice.empty()) {
      print_note(choice);
    }
  }
  return rank;
}

Status Rank::barrier() { return check(headrace_world_barrier(world_)); }

Result<JobIdentity> Rank::identity(const JobIdentity* earlier) const {
  JobIdentity identity{.rows = headrace_dataset_rows(plan_.data.get()),
                       .predictions = headrace_dataset_predictions(plan_.data.get()),
                       .is_shuffled = !options_->in_order};
  identity.architecture = TRY(entries_in(headrace_model_architecture(plan_.model.get())));
  identity.data = TRY(fingerprint_of(plan_.data, options_->tokens));
  identity.evaluation_data =
      TRY(fingerprint_of(plan_.evaluation_data, options_->evaluation_tokens));
  // Only a stamp that has held since before the model was opened is that of its files.
  if (stamp_of_weights(*options_) == options_->weights_stamp) {
    identity.weights_stamp = options_->weights_stamp;
  }
  const bool is_known = earlier != nullptr && identity.weights_stamp &&
                        identity.weights_stamp == earlier->weights_stamp;
  identity.weights = is_known
                         ? earlier->weights
                         : TRY(get<std::uint64_t>(headrace_model_fingerprint, plan_.model.get()));
  return identity;
}

Result<Entries> Rank::layout() const {
  Entries entries;
  for (const char* key : layout_keys) {
    entries[key] = TRY(get<const char*>(headrace_config_get_text, plan_.config.get(), key));
  }
  return entries;
}

Result<Totals> Rank::totals() const {
  const auto counter = [&](const char* name) {
    return get<std::int64_t>(headrace_engine_counter, engine_.get(), name);
  };
  return Totals{.steps = TRY(counter("steps")),
                .skipped_steps = TRY(counter("skipped_steps")),
                .samples = TRY(counter("samples")),
                .tokens = TRY(counter("tokens"))};
}

Result<Owned<headrace_plan>> Rank::chosen_plan() const {
  return make<headrace_plan>(headrace_engine_plan, engine_.get());
}

Status Rank::finish_loading(bool has_checkpoint) {
  if (may_load_checkpoint(*options_) && !has_checkpoint) {
    TRY(check(headrace_model_load_weights(plan_.model.get(), engine_.get(), plan_.config.get())));
  }
  return note_fetching(*world_);
}

Status Rank::load_weights(const std::string& folder) {
  const Result<Owned<headrace_checkpoint>> loaded = make<headrace_checkpoint>(
      headrace_engine_load, engine_.get(), folder.c_str(), HEADRACE_LOAD_WEIGHTS_ONLY);
  if (loaded.ok()) {
    if (is_rank_zero()) {
      print_to_stderr(headrace_checkpoint_warnings(loaded.value().get()));
    }
    return {};
  }
  Error error = loaded.error();
  if (error.code == Code::mismatch && !options_->has_adapter()) {
    error.message += "; if a LoRA job saved it, give the same --lora or --adapter";
  }
  return error;
}

Result<Loader> Rank::start_pass(headrace_dataset& data, std::int64_t pass, std::int64_t row) {
  const std::int64_t rows = TRY(integer_of(*plan_.config, "train_micro_batch_size_per_gpu"));
  TRY(check(headrace_dataset_deal(&data, rows, headrace_engine_axis_index(engine_.get(), "replica"),
                                  headrace_engine_axis_size(engine_.get(), "replica"))));
  TRY(check(headrace_dataset_seek(&data, pass, row)));
  const bool is_fed = headrace_engine_owns_layer(engine_.get(), 0) != 0;
  return Loader::start(*world_, is_fed ? &data : nullptr);
}

Result<Owned<headrace_result>> Rank::train_step(const Loader& loader) {
  Owned<headrace_result> result =
      TRY(make<headrace_result>(headrace_engine_train, engine_.get(), loader.queue(),
                                headrace_engine_accumulation_steps(engine_.get()), 0U,
                                headrace_model_compute, plan_.model.get()));
  print_to_stderr(headrace_result_warnings(result.get()));
  return result;
}

Result<Owned<headrace_result>> Rank::score(headrace_dataset& data) {
  // One run, so that the monitors get one point. No replica has more micro-batches than rows.
  const std::int64_t limit = headrace_dataset_rows(&data);
  const Loader loader = TRY(start_pass(data, 0, 0));
  Owned<headrace_result> result =
      TRY(make<headrace_result>(headrace_engine_evaluate, engine_.get(), loader.queue(), limit, 0U,
                                headrace_model_compute, plan_.model.get()));
  print_to_stderr(headrace_result_warnings(result.get()));
  return result;
}

Status Rank::save_model(const std::string& folder) {
  // Training has no more use for the memory of its activations, and saving needs some of its own.
  TRY(check(headrace_engine_release_memory(engine_.get())));
  return check(headrace_model_save(plan_.model.get(), engine_.get(), folder.c_str()));
}

Status Rank::save_adapter(const std::string& folder) {
  return check(headrace_model_save_adapter(plan_.model.get(), engine_.get(), folder.c_str(),
                                           options_->model.c_str()));
}

}  // namespace headrace::cli
