#include "models/layer.hpp"

#include <algorithm>
#include <ranges>

#include "base/sizes.hpp"

namespace headrace::models {
namespace {

std::int64_t saved_columns(const spec::Kind& kind) {
  if (const auto* attention = std::get_if<spec::Attention>(&kind)) {
    return attention->heads;
  }
  return std::holds_alternative<spec::LayerNorm>(kind) ? 2 : 0;
}

bool has_trained_parameter(const spec::Kind& kind, const Pass& pass) {
  const auto is_trained = [&](std::optional<ParameterId> id) {
    return id && pass.parameters[*id].is_trained;
  };
  const auto check = [&](const auto& operation) {
    if constexpr (requires { operation.table; }) {
      return is_trained(operation.table);
    } else if constexpr (requires { operation.weight; }) {
      return is_trained(operation.weight) || is_trained(operation.bias);
    } else {
      return false;
    }
  };
  return std::visit(check, kind);
}

// Whether a split backward leaves the parameters' gradients to its second half. A linear operation
// may have a table of positions for its weight, and the two must agree, or splitting would change
// the order of that gradient's sum.
bool defers_weights(const spec::Kind& kind) {
  return std::holds_alternative<spec::Linear>(kind) ||
         std::holds_alternative<spec::Positions>(kind);
}

Status check_length(const spec::Kind& kind, const Pass& pass) {
  const auto* table = std::get_if<spec::Positions>(&kind);
  if (table != nullptr && pass.length > table->positions) {
    return fail(Code::argument, "a row has {} tokens, but the model has only {} positions",
                pass.length, table->positions);
  }
  return {};
}

}  // namespace

Rows Layer::Slot::in(std::byte* block, const Pass& pass) const {
  return {block + bytes_before * pass.tokens(), pass.tokens(), columns, stride, dtype};
}

Rows Layer::Step::output_gradient(const Pass& pass, const Blocks& blocks) const {
  if (gradient_home == Home::over_output) {
    return output.in(blocks.stash, pass);
  }
  return gradient.in(gradient_home == Home::scratch ? blocks.scratch : blocks.weight_stash, pass);
}

Rows Layer::Step::own_gradient(const Pass& pass, const Blocks& blocks,
                               const Gradients& gradients) const {
  if (const Pointwise* rider = first_saving_rider()) {
    return rider->slopes.in(blocks.stash, pass);
  }
  return gradient_home == Home::given ? gradients.output : output_gradient(pass, blocks);
}

const Layer::Pointwise* Layer::Step::first_saving_rider() const {
  const auto found = std::ranges::find_if(riders, &Pointwise::saves);
  return found == riders.end() ? nullptr : &*found;
}

Layer::Layer(const Description& model, std::size_t index, Backend& backend)
    : backend_(backend),
      input_dtype_(index == 0 ? DType::f32 : backend.dtype()),
      identity_(backend.make(spec::Identity{}, 0)),
      is_residual_(model.layers()[index].is_residual),
      loss_(model.layers()[index].loss) {
  const spec::Layer& layer = model.layers()[index];
  const bool converts_input = layer.input_width > 0 && input_dtype_ != backend.dtype();
  if (converts_input || layer.operations.empty()) {
    add_step({spec::Identity{}, layer.input_width}, 0);
  }
  for (std::size_t stream = 0; stream < layer.operations.size(); ++stream) {
    append(layer.operations[stream], stream);
  }
  plan_memory();
}

void Layer::add_step(const spec::Operation& operation, std::uint64_t stream) {
  steps_.push_back({operation, backend_.make(operation.kind, stream)});
}

void Layer::append(const spec::Operation& operation, std::uint64_t stream) {
  const auto add_rider = [&](const Rider& rider) {
    if (steps_.empty()) {
      add_step({spec::Identity{}, operation.width}, 0);  // The input must not be changed in place.
    }
    steps_.back().riders.push_back({rider});
  };
  if (const auto* dropout = std::get_if<spec::Dropout>(&operation.kind)) {
    add_rider(
        {.kind = Rider::Kind::dropout, .probability = dropout->probability, .stream = stream});
  } else if (std::holds_alternative<spec::Gelu>(operation.kind)) {
    add_rider({.kind = Rider::Kind::gelu});
  } else {
    add_step(operation, stream);
  }
}

Layer::Slot Layer::place(std::int64_t& used, std::int64_t columns, DType dtype) const {
  const Slot slot{used, columns, columns == 0 ? 0 : backend_.stride(columns, dtype), dtype};
  used += slot.stride * static_cast<std::int64_t>(size_of(dtype));
  return slot;
}

void Layer::plan_memory() {
  const DType dtype = backend_.dtype();
  loss_saved_ = place(stash_bytes_, loss_ ? 1 : 0, DType::f32);
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    step.saved = place(stash_bytes_, saved_columns(step.spec.kind), DType::f32);
    for (Pointwise& rider : step.riders) {
      rider.slopes = place(stash_bytes_, rider.saves() ? step.spec.width : 0, dtype);
    }
    step.output = place(stash_bytes_, step.spec.width, dtype);
    step.gradient_home = home_of_gradient(index);
    if (step.gradient_home == Home::weight_stash) {
      step.gradient = place(weight_stash_bytes_, step.spec.width, dtype);
    } else if (step.gradient_home == Home::scratch) {
      step.gradient = place(scratch_bytes_, step.spec.width, dtype);
    }
  }
}

Layer::Home Layer::home_of_gradient(std::size_t index) const {
  const Step& step = steps_[index];
  const bool is_last = index + 1 == steps_.size();
  if (is_last ? loss_.has_value()
              : std::holds_alternative<spec::Attention>(steps_[index + 1].spec.kind)) {
    return Home::over_output;
  }
  if (is_last && step.riders.empty()) {
    return Home::given;
  }
  const bool is_read_later = defers_weights(step.spec.kind) && step.first_saving_rider() == nullptr;
  return is_read_later ? Home::weight_stash : Home::scratch;
}

std::int64_t Layer::weight_stash_size(std::int64_t tokens) const {
  return tokens * weight_stash_bytes_;
}

std::int64_t Layer::stash_size(std::int64_t tokens, bool has_output) const {
  return tokens * (has_output ? steps_.back().output.bytes_before : stash_bytes_);
}

std::span<const Rider> Layer::forward_riders(const Step& step, const Pass& pass, std::byte* stash) {
  current_riders_.clear();
  for (const Pointwise& pointwise : step.riders) {
    if (pointwise.saves() || !pass.random_keys.empty()) {
      current_riders_.push_back(pointwise.rider);
    }
    if (pointwise.saves() && pass.keeps_state) {
      current_riders_.back().slopes = pointwise.slopes.in(stash, pass);
    }
  }
  return current_riders_;
}

std::span<const Rider> Layer::backward_riders(const Step& step, const Pass& pass,
                                              std::byte* stash) {
  current_riders_.clear();
  for (const Pointwise& pointwise : std::views::reverse(step.riders)) {
    if (pointwise.saves()) {
      current_riders_.push_back({Rider::Kind::gelu_backward, pointwise.slopes.in(stash, pass)});
    } else if (!pass.random_keys.empty()) {
      current_riders_.push_back(pointwise.rider);
    }
  }
  return current_riders_;
}

Rows Layer::output_of(std::size_t index, const Pass& pass, const Tensors& tensors) const {
  const bool is_given = index + 1 == steps_.size() && tensors.output.data != nullptr;
  return is_given ? tensors.output : steps_[index].output.in(tensors.stash, pass);
}

Tape Layer::tape_of(std::size_t index, const Pass& pass, const Tensors& tensors) const {
  const Step& step = steps_[index];
  const bool keeps_result =
      index + 1 < steps_.size() && step.riders.empty() && step.gradient_home != Home::over_output;
  return {.input = index == 0 ? tensors.input : output_of(index - 1, pass, tensors),
          .saved = step.saved.in(tensors.stash, pass),
          .result = keeps_result ? output_of(index, pass, tensors) : Rows{}};
}

Status Layer::forward(const Pass& pass, const Tensors& tensors) {
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    TRY(check_length(step.spec.kind, pass));
    const bool adds_input = is_residual_ && index + 1 == steps_.size();
    const Epilogue epilogue{forward_riders(step, pass, tensors.stash),
                            adds_input ? tensors.input : Rows{}};
    TRY(step.operation->forward(pass, tape_of(index, pass, tensors),
                                output_of(index, pass, tensors), epilogue));
  }
  return {};
}

Result<const LossSum*> Layer::loss(const Pass& pass, const Tensors& tensors) const {
  return backend_.loss_forward(*loss_, pass, output_of(steps_.size() - 1, pass, tensors),
                               loss_saved_.in(tensors.stash, pass));
}

// Computes the gradient of the last operation's own result.
Status Layer::begin_backward(const Pass& pass, const Blocks& blocks, const Gradients& gradients) {
  const Step& last = steps_.back();
  if (last.gradient_home == Home::given) {
    return {};
  }
  const Rows gradient = last.output_gradient(pass, blocks);
  const Epilogue epilogue{backward_riders(last, pass, blocks.stash)};
  if (loss_) {
    return backend_.loss_backward(*loss_, pass, {gradient, loss_saved_.in(blocks.stash, pass)},
                                  gradients.loss_factor, epilogue);
  }
  return identity_->backward_input(pass, {}, gradients.output, gradient, epilogue);
}

Status Layer::walk_backward(const Pass& pass, const Tensors& tensors, const Gradients& gradients,
                            const Blocks& blocks, Deferred deferred) {
  // Unless the input wants a gradient, nothing before the first trained step needs one.
  const bool input_wants_gradient = gradients.input.data != nullptr;
  std::size_t first = 0;
  while (!input_wants_gradient && first < steps_.size() &&
         !has_trained_parameter(steps_[first].spec.kind, pass)) {
    ++first;
  }

  TRY(begin_backward(pass, blocks, gradients));
  for (std::size_t index = steps_.size(); index-- > first;) {
    const Step& step = steps_[index];
    const Tape tape = tape_of(index, pass, tensors);
    const Rows incoming = step.own_gradient(pass, blocks, gradients);
    const bool is_left = deferred == Deferred::left && defers_weights(step.spec.kind);
    if (has_trained_parameter(step.spec.kind, pass) && !is_left) {
      TRY(step.operation->backward_weights(pass, tape, incoming));
    }
    if (index == first && !input_wants_gradient) {
      break;
    }
    if (index == 0) {
      return step.operation->backward_input(pass, tape, incoming, gradients.input,
                                            {.addend = is_residual_ ? gradients.output : Rows{}});
    }
    const Step& before = steps_[index - 1];
    TRY(step.operation->backward_input(pass, tape, incoming, before.output_gradient(pass, blocks),
                                       {backward_riders(before, pass, blocks.stash)}));
  }
  return {};
}

Status Layer::backward(const Pass& pass, const Tensors& tensors, const Gradients& gradients) {
  // As the engine would align a weight stash: cuBLAS chooses its kernels by alignment.
  constexpr std::int64_t alignment = 256;
  const std::int64_t scratch_size = round_up(scratch_bytes_ * pass.tokens(), alignment);
  std::byte* scratch = TRY(backend_.scratch(scratch_size + weight_stash_size(pass.tokens())));
  const Blocks blocks{tensors.stash, scratch + scratch_size, scratch};
  return walk_backward(pass, tensors, gradients, blocks, Deferred::computed);
}

Status Layer::backward_input(const Pass& pass, const Tensors& tensors, const Gradients& gradients) {
  std::byte* scratch = TRY(backend_.scratch(scratch_bytes_ * pass.tokens()));
  const Blocks blocks{tensors.stash, gradients.weight_stash, scratch};
  return walk_backward(pass, tensors, gradients, blocks, Deferred::left);
}

Status Layer::backward_weights(const Pass& pass, const Tensors& tensors,
                               const Gradients& gradients) {
  const Blocks blocks{tensors.stash, gradients.weight_stash};
  // Last to first, as a whole backward adds to a parameter that two steps share.
  for (std::size_t index = steps_.size(); index-- > 0;) {
    const Step& step = steps_[index];
    if (defers_weights(step.spec.kind) && has_trained_parameter(step.spec.kind, pass)) {
      TRY(step.operation->backward_weights(pass, tape_of(index, pass, tensors),
                                           step.own_gradient(pass, blocks, gradients)));
    }
  }
  return {};
}

std::vector<Layer> make_layers(const Description& model, Backend& backend) {
  std::vector<Layer> layers;
  layers.reserve(model.layers().size());
  for (std::size_t index = 0; index < model.layers().size(); ++index) {
    layers.emplace_back(model, index, backend);
  }
  return layers;
}

}  // namespace headrace::models
