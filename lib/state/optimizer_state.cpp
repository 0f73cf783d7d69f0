#include "state/optimizer_state.hpp"

#include "config/text.hpp"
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

OptimizerState::OptimizerState(const OptimizerSettings& settings,
                               std::span<const Parameter> parameters, Device& device)
    : names_(state_names(settings)),
      parameters_(parameters),
      device_(&device),
      whole_(parameters.size()),
      missed_updates_(parameters.size()) {}

Status OptimizerState::extend(std::span<const Segment> segments) {
  std::vector<bool> has_shards(parameters_.size());
  for (const Shard& shard : shards_) {
    has_shards[shard.segment.parameter] = true;
  }
  std::vector<Segment> fresh;
  std::vector<std::size_t> sizes;
  for (const Segment& segment : segments) {
    if (!has_shards[segment.parameter]) {
      fresh.push_back(segment);
      const std::size_t count = names_.size() + (has_master(segment) ? 1 : 0);
      sizes.insert(sizes.end(), count, segment.length * sizeof(float));
    }
  }
  const FlatBuffer flat = TRY(FlatBuffer::allocate(*device_, sizes).within("optimizer state"));
  bytes_ += flat.whole.size();

  auto part = flat.parts.begin();
  for (const Segment& segment : fresh) {
    Shard shard{
        .segment = segment,
        .weights = has_master(segment) ? Tensor::vector(DType::f32, *part++) : values_of(segment)};
    for (const char* name : names_) {
      shard.state.emplace(name, Tensor::vector(DType::f32, *part++));
    }
    load_master(shard);
    shards_.push_back(std::move(shard));
  }
  std::ranges::stable_sort(shards_, {}, [](const Shard& each) { return each.segment.parameter; });
  return {};
}

std::optional<Tensor> OptimizerState::find_weights(const Segment& segment) const {
  for (const Shard& shard : shards_) {
    const std::int64_t start = segment.offset - shard.segment.offset;
    if (shard.segment.parameter == segment.parameter && start >= 0 &&
        start < shard.segment.length) {
      return shard.weights.slice(start, segment.length);
    }
  }
  return std::nullopt;
}

Result<const Tensor*> OptimizerState::state(std::size_t shard, std::string_view name, DType dtype) {
  const Layout layout = TRY(Layout::make(dtype, 1, &shards_[shard].segment.length));
  return find_or_make(shards_[shard].state, name, layout);
}

Result<const Tensor*> OptimizerState::whole_state(int parameter, std::string_view name,
                                                  const Layout& layout) {
  return find_or_make(whole_[parameter], name, layout);
}

Result<const Tensor*> OptimizerState::find_or_make(Tensors& tensors, std::string_view name,
                                                   const Layout& layout) {
  if (const auto known = tensors.find(name); known != tensors.end()) {
    if (known->second.layout != layout) {
      return fail(Code::mismatch, "the optimizer state \"{}\" is {} already, and cannot be {}",
                  name, to_string(known->second.layout), to_string(layout));
    }
    return &known->second;
  }
  constexpr std::size_t longest_name = 200;
  if (name.empty() || name.size() > longest_name || name.find('/') != std::string_view::npos ||
      !text::is_utf8(name)) {
    return fail(Code::argument,
                "\"{}\" cannot name optimizer state: that takes 1 to {} bytes of UTF-8, and no "
                "slash",
                name, longest_name);
  }
  const Tensor& made = tensors.emplace(name, TRY(Tensor::allocate(*device_, layout))).first->second;
  bytes_ += layout.bytes();
  return &made;
}

Tensor OptimizerState::missed_updates_tensor(int parameter) {
  return Tensor::vector(DType::i64,
                        Buffer::borrow(&missed_updates_[parameter], sizeof(std::int64_t)));
}

void OptimizerState::load_masters() {
  for (const Shard& shard : shards_) {
    load_master(shard);
  }
}

void OptimizerState::load_master(const Shard& shard) {
  if (has_master(shard.segment)) {
    device_->convert(shard.weights, values_of(shard.segment));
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
