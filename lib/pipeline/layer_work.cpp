#include "pipeline/layer_work.hpp"

#include <fmt/ranges.h>

#include <array>

#include "base/hash.hpp"

namespace headrace {
namespace {

const char* name_of(WorkKind kind) {
  switch (kind) {
    case WorkKind::forward: return "forward";
    case WorkKind::backward_input: return "input half of the backward";
    case WorkKind::backward_weight: return "weight half of the backward";
    default: return "backward";
  }
}

// `place` and `index` are what Device::find_outside() found.
Status judge_indices(const Layout& layout, IndexRange range, std::int64_t place, double index) {
  if (place < 0) {
    return {};
  }
  std::vector<std::int64_t> coordinates(layout.shape().size());
  for (std::size_t axis = coordinates.size(); axis-- > 0; place /= layout.shape()[axis]) {
    coordinates[axis] = place % layout.shape()[axis];
  }
  const bool ignores_one = range.ignored < 0 || range.ignored >= range.size;
  return fail(Code::argument, "{:.0f}, at [{}], is not from 0 to {}{}", index,
              fmt::join(coordinates, ", "), range.size - 1,
              ignores_one ? fmt::format(", nor {}", range.ignored) : "");
}

}  // namespace

std::string LayerWork::describe() const {
  return fmt::format("the {} of layer {} (\"{}\") on micro-batch {}", name_of(kind()), layer(),
                     run_.assignment.graph().layers()[layer()].name, tensors_.micro_batch);
}

bool LayerWork::is_last_layer() const {
  return layer() + 1 == std::ssize(run_.assignment.graph().layers());
}

std::uint64_t LayerWork::random_key(std::int64_t row) const {
  const Settings& settings = run_.assignment.settings();
  const std::uint64_t key = mix(mix(run_.state.seed, plan().step), layer());
  // A step's micro-batches are taken to be dealt to the replicas in turn.
  const std::uint64_t turn =
      (plan().window_offset + tensors_.micro_batch) * settings.replicas + run_.assignment.replica();
  const auto rows = static_cast<std::uint64_t>(settings.micro_batch_samples.value_or(0));
  if (static_cast<std::uint64_t>(row) < rows) {
    return mix(key, turn * rows + row);
  }
  // Without a known size, rows cannot be numbered across micro-batches, but must still differ.
  return mix(mix(~key, turn), row);
}

const MicroBatchTensors::Value* LayerWork::find_input(std::string_view name) const {
  const auto port = std::ranges::find(routes_.inputs, name, &Port::name);
  const MicroBatchTensors::Value* value =
      port == routes_.inputs.end() ? nullptr : &tensors_.values[port->tensor];
  return value != nullptr && value->tensor ? value : nullptr;
}

const Tensor* LayerWork::find_stash(std::string_view name) const {
  const auto found = std::ranges::find(stashes_, name, &NamedTensor::name);
  return found == stashes_.end() ? nullptr : &found->tensor;
}

Result<MicroBatchTensors::Value*> LayerWork::input(std::string_view name) const {
  MicroBatchTensors::Value& value = tensors_.values[TRY(input_port(name))->tensor];
  if (!value.tensor) {
    return fail(Code::argument, "neither the queue nor an earlier layer gave {} for {}",
                title("input", name), describe());
  }
  return &value;
}

Result<MicroBatchTensors::Value*> LayerWork::output(std::string_view name) const {
  MicroBatchTensors::Value& value = tensors_.values[TRY(output_port(name))->tensor];
  if (!value.tensor) {
    return fail(Code::order, "layer {} has not given {}", layer(), title("output", name));
  }
  return &value;
}

Result<const Tensor*> LayerWork::stash(std::string_view name) const {
  if (const Tensor* found = find_stash(name)) {
    return found;
  }
  return fail(Code::order, "nothing has allocated {} for {}", title("stash", name), describe());
}

Result<const Tensor*> LayerWork::allocate_stash(std::string_view name, const Layout& layout) {
  if (find_stash(name) != nullptr) {
    return fail(Code::order, "{} has {} already", describe(), title("stash", name));
  }
  Tensor tensor = TRY(Tensor::allocate(pool_, layout));
  stashes_.push_front({std::string(name), std::move(tensor)});
  return &stashes_.front().tensor;
}

Result<const Parameter*> LayerWork::parameter(std::string_view name) const {
  return &store_.parameters()[TRY(use_of(name)).parameter];
}

std::size_t LayerWork::held_bytes() const {
  std::size_t bytes = 0;
  for (const Port& port : routes_.outputs) {
    const std::optional<Tensor>& output = tensors_.values[port.tensor].tensor;
    bytes += output ? output->layout.bytes() : 0;
  }
  for (const NamedTensor& kept : stashes_) {
    bytes += kept.tensor.layout.bytes();
  }
  return bytes;
}

Status LayerWork::check_indices(const View& indices, IndexRange range, std::string_view complaint) {
  const Layout& layout = indices.layout();
  if (!is_index(layout.dtype())) {
    return fail(Code::argument, "the indices are {}, not integers that fit i64", to_string(layout));
  }
  constexpr std::size_t bytes = sizeof(std::int64_t);
  const Buffer found = TRY(pool_.allocate(2 * bytes));
  device_.find_outside(found, TRY(device_.borrow_or_copy(indices, pool_)), range);
  if (indices.is_on_cpu()) {
    const auto answer = found.as<const std::int64_t>();
    return judge_indices(layout, range, answer[0], static_cast<double>(answer[1]))
        .within(complaint);
  }
  const std::array answer{Scalar{.on_device = found.slice(0, bytes), .dtype = DType::i64},
                          Scalar{.on_device = found.slice(bytes, bytes), .dtype = DType::i64}};
  const auto judge = [layout, range, context = fmt::format("{} failed: {}", describe(), complaint)](
                         std::span<const double> values) {
    return judge_indices(layout, range, static_cast<std::int64_t>(values[0]), values[1])
        .within(context);
  };
  return readback_.defer(answer, judge);
}

Result<const Port*> LayerWork::input_port(std::string_view name) const {
  return find_port(routes_.inputs, "input", name);
}

Result<const Port*> LayerWork::output_port(std::string_view name) const {
  return find_port(routes_.outputs, "output", name);
}

Result<Weights::Use> LayerWork::use_of(std::string_view name) const {
  for (const Weights::Use& use : store_.weights().of_layer(layer())) {
    if (store_.parameters()[use.parameter].name == name) {
      return use;
    }
  }
  return fail(Code::argument, "the graph gives layer {} no parameter \"{}\"", layer(), name);
}

Result<Tensor> LayerWork::take_from_host(const View& view,
                                         std::optional<std::uint64_t> ticket) const {
  if (!ticket) {
    return device_.copy_of(view, pool_);
  }
  Tensor tensor = TRY(view.borrow());
  tensor.buffer = device_.guard(run_.tickets.track(tensor.buffer, *ticket));
  return tensor;
}

std::string LayerWork::title(std::string_view role, std::string_view name) {
  return name.empty() ? fmt::format("the unnamed {}", role) : fmt::format("{} \"{}\"", role, name);
}

Result<const Port*> LayerWork::find_port(std::span<const Port> ports, std::string_view role,
                                         std::string_view name) const {
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port == ports.end()) {
    return fail(Code::argument, "the graph gives layer {} no {}", layer(), title(role, name));
  }
  return &*port;
}

}  // namespace headrace
