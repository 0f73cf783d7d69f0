#include "step/optimizer.hpp"

#include <cmath>

#include "state/shard_stream.hpp"

namespace headrace {
namespace {

SgdStep sgd_step(const OptimizerSettings& settings, const Parameter& parameter, GradientScale scale,
                 double rate) {
  return {.scale = scale,
          .rate = static_cast<float>(rate),
          .weight_decay = static_cast<float>(parameter.weight_decay),
          .momentum = static_cast<float>(settings.momentum),
          .nesterov = settings.nesterov};
}

AdamStep adam_step(const OptimizerSettings& settings, const Parameter& parameter,
                   GradientScale scale, double rate, double update) {
  const bool decoupled = settings.kind == OptimizerKind::adamw;
  return {.scale = scale,
          .step_size = static_cast<float>(rate / (1 - std::pow(settings.beta1, update))),
          .second_correction = static_cast<float>(std::sqrt(1 - std::pow(settings.beta2, update))),
          .first_share = static_cast<float>(1 - settings.beta1),
          .second_share = static_cast<float>(1 - settings.beta2),
          .epsilon = static_cast<float>(settings.epsilon),
          .coupled_decay = static_cast<float>(decoupled ? 0 : parameter.weight_decay),
          .kept_weight = static_cast<float>(decoupled ? 1 - rate * parameter.weight_decay : 1)};
}

UpdateOperands operands_of(const StagedShard& piece, Buffer gradient, bool is_sgd) {
  const auto moment = [&](const char* name) {
    const auto found = piece.state.find(name);
    return found == piece.state.end() ? Buffer() : found->second.buffer;
  };
  return {.weights = piece.weights.buffer,
          .gradient = std::move(gradient),
          .first_moment = moment(is_sgd ? velocity_name : first_moment_name),
          .second_moment = moment(second_moment_name),
          .narrow = piece.narrow};
}

// What is offloaded goes a piece at a time, and the rest all together.
std::vector<ShardStream::Batch> plan_batches(const Settings& settings, const OptimizerStep& update,
                                             ParameterStore& store, const Device& device) {
  const bool is_offloaded = settings.offload.moves_updated_state();
  const std::span<const OptimizerState::Shard> shards = store.optimizer_state()->shards();
  std::vector<ShardStream::Batch> batches;
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const Segment& segment = shards[index].segment;
    if (update.unused[segment.parameter]) {
      continue;
    }
    for (const Segment& piece : is_offloaded ? segment.pieces(device.piece_elements())
                                             : store.gradients().readable_pieces(segment)) {
      if (is_offloaded || batches.empty()) {
        batches.emplace_back();
      }
      batches.back().push_back({.index = index, .segment = piece});
    }
  }
  return batches;
}

Status update_piece(const OptimizerSettings& settings, const OptimizerStep& update,
                    const StagedShard& piece, ParameterStore& store, Device& device) {
  const int index = piece.segment.parameter;
  const Parameter& parameter = store.parameters()[index];
  const double rate = update.rate * parameter.rate_scale;
  const bool is_sgd = settings.kind == OptimizerKind::sgd;
  const UpdateOperands operands =
      operands_of(piece, TRY(store.gradients().read(piece.segment)), is_sgd);
  if (is_sgd) {
    device.sgd(operands, sgd_step(settings, parameter, update.scale, rate));
  } else {
    const auto number =
        static_cast<double>(update.number - store.optimizer_state()->missed_updates(index));
    device.adam(operands, adam_step(settings, parameter, update.scale, rate, number));
  }
  return {};
}

}  // namespace

Task<> apply_update(const Settings& settings, const OptimizerStep& update, ParameterStore& store,
                    const DeviceContext& compute) {
  const OptimizerSettings optimizer = with_betas(settings.optimizer, update.betas);
  OptimizerState& state = *store.optimizer_state();
  const bool is_sgd = optimizer.kind == OptimizerKind::sgd;
  for (int parameter = 0; !is_sgd && parameter < std::ssize(update.unused); ++parameter) {
    state.missed_updates(parameter) += update.unused[parameter] ? 1 : 0;
  }
  ShardStream stream(state, compute, plan_batches(settings, update, store, *compute.device));
  for (std::size_t batch = 0; batch < stream.size(); ++batch) {
    const std::span<StagedShard> pieces = co_await stream.take();
    for (const StagedShard& piece : pieces) {
      CO_TRY(update_piece(optimizer, update, piece, store, *compute.device));
    }
    CO_TRY(stream.give_back());
  }
  co_return co_await stream.finish();
}

}  // namespace headrace
