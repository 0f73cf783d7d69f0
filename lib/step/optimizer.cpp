#include "step/optimizer.hpp"

#include <cmath>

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

UpdateOperands operands_of(const OptimizerState& state, const OptimizerState::Shard& shard,
                           const Segment& piece, Buffer gradient, bool is_sgd) {
  const auto part_of = [&](const Tensor& whole) {
    return whole.slice(piece.offset - shard.segment.offset, piece.length).buffer;
  };
  const auto moment = [&](const char* name) {
    const auto found = shard.state.find(name);
    return found == shard.state.end() ? Buffer() : part_of(found->second);
  };
  return {.weights = part_of(shard.weights),
          .gradient = std::move(gradient),
          .first_moment = moment(is_sgd ? velocity_name : first_moment_name),
          .second_moment = moment(second_moment_name),
          .narrow = state.has_master(piece) ? std::optional(state.values_of(piece)) : std::nullopt};
}

}  // namespace

Status apply_update(const OptimizerSettings& settings, const OptimizerStep& update,
                    ParameterStore& store, Device& device) {
  OptimizerState& state = *store.optimizer_state();
  const bool is_sgd = settings.kind == OptimizerKind::sgd;
  for (int parameter = 0; !is_sgd && parameter < std::ssize(update.unused); ++parameter) {
    state.missed_updates(parameter) += update.unused[parameter] ? 1 : 0;
  }
  for (const OptimizerState::Shard& shard : state.shards()) {
    const int index = shard.segment.parameter;
    if (update.unused[index]) {
      continue;
    }
    const Parameter& parameter = store.parameters()[index];
    const double rate = update.rate * parameter.rate_scale;
    const auto number = static_cast<double>(update.number - state.missed_updates(index));
    for (const Segment& piece : store.gradients().readable_pieces(shard.segment)) {
      Buffer gradient = TRY(store.gradients().read(piece));
      const UpdateOperands operands = operands_of(state, shard, piece, std::move(gradient), is_sgd);
      if (is_sgd) {
        device.sgd(operands, sgd_step(settings, parameter, update.scale, rate));
      } else {
        device.adam(operands, adam_step(settings, parameter, update.scale, rate, number));
      }
    }
  }
  return {};
}

}  // namespace headrace
