#include "state/optimizer_state.hpp"

#include "tensor/flat.hpp"

namespace headrace {
namespace {

std::vector<const char*> state_names(const OptimizerSettings& settings) {
  if (settings.kind == OptimizerKind::adam || settings.kind == OptimizerKind::adamw) {
    return {first_moment_name, second_moment_name};
  }
  if (settings.kind == OptimizerKind::sgd && settings.momentum != 0) {
    return {velocity_name};
  }
  return {};
}

}  // namespace

Result<OptimizerState> OptimizerState::make(const OptimizerSettings& settings,
                                            std::span<const Parameter> parameters,
                                            std::span<const Segment> segments, Device& device) {
  OptimizerState made(parameters, device);
  const std::vector<const char*> names = state_names(settings);
  std::vector<std::size_t> sizes;
  for (const Segment& segment : segments) {
    const std::size_t count = names.size() + (made.has_master(segment) ? 1 : 0);
    sizes.insert(sizes.end(), count, segment.length * sizeof(float));
  }
  const FlatBuffer flat = TRY(FlatBuffer::allocate(device, sizes).within("optimizer state"));
  made.bytes_ = flat.whole.size();

  auto part = flat.parts.begin();
  for (const Segment& segment : segments) {
    Shard shard{.segment = segment,
                .weights = made.has_master(segment) ? Tensor::vector(DType::f32, *part++)
                                                    : made.values_of(segment)};
    for (const char* name : names) {
      shard.state.emplace(name, Tensor::vector(DType::f32, *part++));
    }
    made.shards_.push_back(std::move(shard));
  }
  made.load_masters();
  return made;
}

Result<const Tensor*> OptimizerState::state(std::size_t shard, std::string_view name) {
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

Tensor OptimizerState::missed_updates_tensor(int parameter) {
  return Tensor::vector(DType::i64,
                        Buffer::borrow(&missed_updates_[parameter], sizeof(std::int64_t)));
}

void OptimizerState::load_masters() {
  for (const Shard& shard : shards_) {
    if (has_master(shard.segment)) {
      device_->convert(shard.weights, values_of(shard.segment));
    }
  }
}

Status OptimizerState::reload_masters() {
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

void OptimizerState::store_masters() {
  for (const Shard& shard : shards_) {
    if (has_master(shard.segment)) {
      device_->convert(values_of(shard.segment), shard.weights);
    }
  }
}

Tensor OptimizerState::values_of(const Segment& segment) const {
  return parameters_[segment.parameter].values.slice(segment.offset, segment.length);
}

bool OptimizerState::has_master(const Segment& segment) const {
  return parameters_[segment.parameter].values.layout.dtype() != DType::f32;
}

}  // namespace headrace
