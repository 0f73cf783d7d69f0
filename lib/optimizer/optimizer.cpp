#include "optimizer/optimizer.hpp"

#include <cmath>

#include "tensor/flat.hpp"

namespace headrace {
namespace {

// PyTorch's names. Checkpoints store them, so a host's optimizer can take over from a built-in one.
constexpr const char* velocity = "momentum_buffer";
constexpr const char* first_moment = "exp_avg";
constexpr const char* second_moment = "exp_avg_sq";

std::vector<const char*> state_names(const OptimizerSettings& settings) {
  if (settings.kind == OptimizerKind::adam || settings.kind == OptimizerKind::adamw) {
    return {first_moment, second_moment};
  }
  if (settings.kind == OptimizerKind::sgd && settings.momentum != 0) {
    return {velocity};
  }
  return {};
}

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

}  // namespace

Result<Optimizer> Optimizer::make(const OptimizerSettings& settings,
                                  std::span<const Parameter> parameters,
                                  std::span<const Segment> segments, Device& device) {
  Optimizer optimizer(settings, parameters, device);
  const std::vector<const char*> names = state_names(settings);
  std::vector<std::size_t> sizes;
  for (const Segment& segment : segments) {
    const std::size_t count = names.size() + (optimizer.has_master(segment) ? 1 : 0);
    sizes.insert(sizes.end(), count, segment.length * sizeof(float));
  }
  const FlatBuffer flat = TRY(FlatBuffer::allocate(device, sizes).within("optimizer state"));
  optimizer.bytes_ = flat.whole.size();

  auto part = flat.parts.begin();
  for (const Segment& segment : segments) {
    Shard shard{.segment = segment,
                .weights = optimizer.has_master(segment) ? Tensor::vector(DType::f32, *part++)
                                                         : optimizer.values_of(segment)};
    for (const char* name : names) {
      shard.state.emplace(name, Tensor::vector(DType::f32, *part++));
    }
    optimizer.shards_.push_back(std::move(shard));
  }
  optimizer.load_masters();
  return optimizer;
}

Result<const Tensor*> Optimizer::state(std::size_t shard, std::string_view name) {
  auto& state = shards_[shard].state;
  if (const auto known = state.find(name); known != state.end()) {
    return &known->second;
  }
  if (name.empty() || name.find('/') != std::string_view::npos) {
    return fail(Code::argument, "\"{}\" cannot name optimizer state: it is empty or has a slash",
                name);
  }
  const Layout layout = Layout::vector(DType::f32, shards_[shard].segment.length);
  const Tensor& made = state.emplace(name, TRY(Tensor::allocate(*device_, layout))).first->second;
  bytes_ += layout.bytes();
  return &made;
}

Status Optimizer::update(GradientStore& gradients, const std::vector<bool>& unused,
                         GradientScale scale, double rate, std::int64_t update) {
  for (std::size_t parameter = 0; parameter < unused.size(); ++parameter) {
    missed_updates_[parameter] += unused[parameter] ? 1 : 0;
  }
  for (const Shard& shard : shards_) {
    if (unused[shard.segment.parameter]) {
      continue;
    }
    const std::int64_t own_update = update - missed_updates_[shard.segment.parameter];
    const Parameter& parameter = parameters_[shard.segment.parameter];
    const double own_rate = rate * parameter.rate_scale;
    for (const Segment& piece : gradients.readable_pieces(shard.segment)) {
      const auto part_of = [&](const Tensor& whole) {
        return whole.slice(piece.offset - shard.segment.offset, piece.length).buffer;
      };
      const auto state_of = [&](const char* name) {
        const auto state = shard.state.find(name);
        return state == shard.state.end() ? Buffer() : part_of(state->second);
      };
      const bool is_sgd = settings_.kind == OptimizerKind::sgd;
      const Buffer gradient = TRY(gradients.read(piece));
      const UpdateOperands operands{
          .weights = part_of(shard.weights),
          .gradient = gradient,
          .first_moment = state_of(is_sgd ? velocity : first_moment),
          .second_moment = state_of(second_moment),
          .narrow = has_master(piece) ? std::optional(values_of(piece)) : std::nullopt};
      if (is_sgd) {
        device_->sgd(operands, sgd_step(settings_, parameter, scale, own_rate));
      } else {
        device_->adam(operands, adam_step(settings_, parameter, scale, own_rate,
                                          static_cast<double>(own_update)));
      }
    }
  }
  return {};
}

Tensor Optimizer::missed_updates(int parameter) {
  return Tensor::vector(DType::i64,
                        Buffer::borrow(&missed_updates_[parameter], sizeof(std::int64_t)));
}

void Optimizer::load_masters() {
  for (const Shard& shard : shards_) {
    if (has_master(shard.segment)) {
      device_->convert(shard.weights, values_of(shard.segment));
    }
  }
}

Status Optimizer::reload_masters() {
  const auto converted = [this](const Tensor& source, const Layout& layout) -> Result<Buffer> {
    const Tensor target = TRY(Tensor::allocate(*device_, layout));
    device_->convert(target, source);
    return device_->download(target.buffer);
  };
  for (const Shard& shard : shards_) {
    if (!has_master(shard.segment)) {
      continue;
    }
    const Tensor values = values_of(shard.segment);
    const Buffer before = TRY(converted(shard.weights, values.layout));
    const Buffer after = TRY(device_->download(values.buffer));
    const Buffer old_masters = TRY(device_->download(shard.weights.buffer));
    const Buffer masters = TRY(converted(values, shard.weights.layout));
    for (std::int64_t index = 0; index < shard.segment.length; ++index) {
      if (before.as<std::uint16_t>()[index] == after.as<std::uint16_t>()[index]) {
        masters.as<float>()[index] = old_masters.as<float>()[index];
      }
    }
    TRY(device_->copy_now(shard.weights.buffer, masters));
  }
  return {};
}

void Optimizer::store_masters() {
  for (const Shard& shard : shards_) {
    if (has_master(shard.segment)) {
      device_->convert(values_of(shard.segment), shard.weights);
    }
  }
}

Tensor Optimizer::values_of(const Segment& segment) const {
  return parameters_[segment.parameter].values.slice(segment.offset, segment.length);
}

bool Optimizer::has_master(const Segment& segment) const {
  return parameters_[segment.parameter].values.layout.dtype() != DType::f32;
}

}  // namespace headrace
