#include "cli/train/weight_trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace headrace::cli {
namespace {

// One row of tokens from all over the vocabulary, and then the end of the data.
Result<Owned<headrace_queue>> queue_one_row(std::int64_t length, std::int64_t vocabulary) {
  std::vector<std::int64_t> tokens(length);
  for (std::int64_t index = 0; index < length; ++index) {
    tokens[index] = index * vocabulary / length;
  }
  const std::array<std::int64_t, 2> shape{1, length};
  DLTensor row;
  headrace_tensor_wrap(tokens.data(), HEADRACE_DTYPE_I64, 2, shape.data(), &row);
  const Owned<headrace_batch> batch = TRY(make<headrace_batch>(headrace_batch_new));
  TRY(check(headrace_batch_set(batch.get(), nullptr, &row)));
  TRY(check(headrace_batch_set_samples(batch.get(), 1)));

  Owned<headrace_queue> queue = TRY(make<headrace_queue>(headrace_queue_new, 1));
  TRY(check(headrace_queue_push(queue.get(), batch.get(), -1)));
  TRY(check(headrace_queue_end_data(queue.get())));
  return queue;
}

// A target's loss is about its distance from the largest logit.
bool every_loss_is_finite(std::span<const float> logits) {
  const float largest = *std::ranges::max_element(logits);
  return std::ranges::all_of(logits, [&](float logit) { return std::isfinite(largest - logit); });
}

}  // namespace

Result<bool> try_weights(const JobPlan& plan, headrace_engine& engine) {
  constexpr std::int64_t longest_row = 64;
  constexpr std::int64_t most_logits = 500'000;  // So that the trial does not raise the job's peak.
  const std::int64_t vocabulary = headrace_model_vocabulary(plan.model.get());
  const std::int64_t length =
      std::min(headrace_dataset_predictions(plan.data.get()),
               std::clamp<std::int64_t>(most_logits / vocabulary, 2, longest_row));

  // A loss would pass for an evaluation's in the monitors, so this asks for the logits.
  const Owned<headrace_queue> queue = TRY(queue_one_row(length, vocabulary));
  const Owned<headrace_result> result = TRY(make<headrace_result>(
      headrace_engine_evaluate, &engine, queue.get(), 1,
      HEADRACE_RUN_NO_LOSS | HEADRACE_RUN_KEEP_OUTPUTS, headrace_model_compute, plan.model.get()));

  const int last_layer = headrace_graph_layer_count(plan.graph.get()) - 1;
  std::int64_t is_finite = 1;
  if (headrace_engine_owns_layer(&engine, last_layer) != 0) {
    const DLTensor logits = TRY(get<DLTensor>(headrace_result_output, result.get(), 0, nullptr));
    const auto count = static_cast<std::size_t>(length * vocabulary);
    is_finite = every_loss_is_finite({static_cast<const float*>(logits.data), count}) ? 1 : 0;
  }
  DLTensor answer;
  headrace_tensor_wrap(&is_finite, HEADRACE_DTYPE_I64, 0, nullptr, &answer);
  headrace_group* everyone = TRY(get<headrace_group*>(headrace_engine_group, &engine, nullptr));
  TRY(check(headrace_group_all_reduce(everyone, &answer, HEADRACE_REDUCE_MIN)));
  return is_finite != 0;
}

}  // namespace headrace::cli
