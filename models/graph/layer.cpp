#include "models/graph/layer.hpp"

#include <algorithm>

#include "base/sizes.hpp"

namespace headrace::models {
namespace {

bool has_trained_parameter(const Step& step, const Pass& pass) {
  return std::ranges::any_of(step.traits.parameters,
                             [&](ParameterId id) { return pass.is_trained(id); });
}

bool applies(const Pointwise& pointwise, const Pass& pass) {
  return pointwise.kind != Pointwise::Kind::dropout || !pass.random_keys.empty();
}

}  // namespace

// The memory of one forward or backward.
struct Layer::Frame {
  const Pass& pass;
  Tensors tensors;
  Gradients gradients;
  std::byte* scratch = nullptr;
  std::byte* forward_scratch = nullptr;
  bool is_forward = false;

  Rows operator[](const Slot& slot) const {
    const auto within = [&](std::byte* block) {
      std::byte* data = block == nullptr ? nullptr : block + slot.bytes_before * pass.tokens();
      return Rows{data, pass.tokens(), slot.columns, slot.stride, slot.dtype};
    };
    switch (slot.block) {
      case Block::none: break;
      case Block::forward_scratch: return within(forward_scratch);
      case Block::stash: return within(tensors.stash);
      case Block::weight_stash: return within(gradients.weight_stash);
      case Block::scratch: return within(scratch);
      case Block::output_gradient: return gradients.output;
      case Block::input_gradient: return gradients.input;
    }
    return {};
  }
};

Layer::Layer(const Description& model, std::size_t index, Backend& backend)
    : backend_(backend),
      input_dtype_(index == 0 ? DType::f32 : backend.dtype()),
      loss_(model.layers()[index].loss),
      plan_(make_plan(model.layers()[index], input_dtype_, backend)),
      epilogues_(plan_.steps.size()) {}

std::int64_t Layer::weight_stash_size(std::int64_t tokens) const {
  return tokens * plan_.weight_stash_bytes;
}

std::int64_t Layer::stash_size(std::int64_t tokens, bool has_output) const {
  return tokens * plan_.stash_bytes_beside(has_output);
}

Rows Layer::rows_of(ValueId value, const Frame& frame) const {
  if (value == layer_input) {
    return frame.tensors.input;
  }
  const PlannedStep& step = plan_.steps[value - 1];
  if (!frame.is_forward && step.recomputed.block != Block::none) {
    return frame[step.recomputed];
  }
  const bool is_given = value == plan_.steps.size() && frame.tensors.output.data != nullptr;
  return is_given ? frame.tensors.output : frame[step.output];
}

Context Layer::context_of(const PlannedStep& step, const Frame& frame) {
  inputs_.clear();
  for (const ValueId input : step.inputs) {
    inputs_.push_back(rows_of(input, frame));
  }
  return {.kernels = backend_.kernels(),
          .pass = frame.pass,
          .inputs = inputs_,
          .saved = frame[step.saved],
          .result = step.keeps_result ? frame[step.output] : Rows{},
          .salt = step.salt};
}

Output Layer::forward_output(std::size_t index, const Frame& frame) {
  const PlannedStep& step = plan_.steps[index];
  std::vector<Pointwise>& epilogue = epilogues_[index];
  epilogue.clear();
  for (std::size_t fused = 0; fused < step.pointwise.size(); ++fused) {
    if (applies(step.pointwise[fused].forward, frame.pass)) {
      epilogue.push_back(step.pointwise[fused].forward);
      epilogue.back().slopes = frame.pass.keeps_state ? frame[step.slopes[fused]] : Rows{};
    }
  }
  const Rows addend = step.addend ? rows_of(*step.addend, frame) : Rows{};
  return {rows_of(result_of(index), frame), {epilogue, addend}};
}

Output Layer::backward_output(const GradientWrite& write, const Frame& frame) {
  if (!write.undoes_pointwise) {
    return {frame[write.target], {.addend = frame[write.addend]}};
  }
  const PlannedStep& step = plan_.steps[write.value - 1];
  std::vector<Pointwise>& epilogue = epilogues_[write.value - 1];
  epilogue.clear();
  for (std::size_t fused = step.pointwise.size(); fused-- > 0;) {
    if (applies(step.pointwise[fused].backward, frame.pass)) {
      epilogue.push_back(step.pointwise[fused].backward);
      epilogue.back().slopes = frame[step.slopes[fused]];
    }
  }
  return {frame[write.target], {epilogue}};
}

Status Layer::compute_step(std::size_t index, const Frame& frame) {
  const PlannedStep& step = plan_.steps[index];
  const auto compute = [&](const auto& operation) {
    return operation.forward(context_of(step, frame), forward_output(index, frame));
  };
  return std::visit(compute, step.operation);
}

Status Layer::forward(const Pass& pass, const Tensors& tensors) {
  std::byte* scratch = TRY(backend_.scratch(plan_.forward_scratch_bytes * pass.tokens()));
  const Frame frame{
      .pass = pass, .tensors = tensors, .forward_scratch = scratch, .is_forward = true};
  for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
    TRY(compute_step(index, frame));
  }
  return {};
}

Result<const LossSum*> Layer::loss(const Pass& pass, const Tensors& tensors, bool continues) const {
  const Frame frame{pass, tensors};
  const Rows predictions = rows_of(plan_.steps.size(), frame);
  return backend_.kernels().loss(pass, {*loss_, predictions, frame[plan_.loss_saved], continues});
}

// A value wants a gradient if it depends on a trained parameter, or on an input that wants one.
void Layer::find_wanted_gradients(const Frame& frame) {
  const auto is_wanted = [&](ValueId value) -> bool { return wants_gradient_[value]; };
  wants_gradient_.assign(1, frame.gradients.input.data != nullptr);
  for (const PlannedStep& step : plan_.steps) {
    wants_gradient_.push_back(has_trained_parameter(step, frame.pass) ||
                              std::ranges::any_of(step.inputs, is_wanted) ||
                              (step.addend && is_wanted(*step.addend)));
  }
}

Status Layer::add_weight_gradients(const PlannedStep& step, const Frame& frame) {
  if (!has_trained_parameter(step, frame.pass)) {
    return {};
  }
  const auto compute = [&](const auto& operation) {
    return operation.backward_weights(context_of(step, frame), frame[step.gradient]);
  };
  return std::visit(compute, step.operation);
}

Status Layer::write_input_gradients(const PlannedStep& step, const Frame& frame) {
  bool wants_any = false;
  outputs_.clear();
  for (const GradientWrite& write : step.input_gradients) {
    const bool is_wanted = wants_gradient_[write.value];
    outputs_.push_back(is_wanted ? backward_output(write, frame) : Output{});
    wants_any = wants_any || is_wanted;
  }
  const auto compute = [&](const auto& operation) {
    return operation.backward_inputs(context_of(step, frame), frame[step.gradient], outputs_);
  };
  return wants_any ? std::visit(compute, step.operation) : Status();
}

Status Layer::walk_backward(const Frame& frame, Deferred deferred) {
  Kernels& kernels = backend_.kernels();
  find_wanted_gradients(frame);
  // Now, before any gradient takes the place of their inputs.
  for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
    if (plan_.steps[index].recomputed.block != Block::none) {
      TRY(compute_step(index, frame));
    }
  }
  if (loss_) {
    const auto [predictions, epilogue] = backward_output(plan_.loss_gradient, frame);
    TRY(kernels.loss_gradient(frame.pass, {*loss_, predictions, frame[plan_.loss_saved]},
                              frame.gradients.loss_factor, epilogue));
  }
  for (std::size_t index = plan_.steps.size(); index-- > 0;) {
    const PlannedStep& step = plan_.steps[index];
    for (const auto& [source, write] : step.copies) {
      if (wants_gradient_[write.value]) {
        TRY(kernels.copy(frame.pass, frame[source], backward_output(write, frame)));
      }
    }
    if (deferred == Deferred::computed || !step.traits.defers_weights) {
      TRY(add_weight_gradients(step, frame));
    }
    TRY(write_input_gradients(step, frame));
  }
  return {};
}

Status Layer::backward(const Pass& pass, const Tensors& tensors, const Gradients& gradients) {
  // As the engine would align a weight stash: cuBLAS chooses its kernels by alignment.
  constexpr std::int64_t alignment = 256;
  const std::int64_t scratch_size = round_up(plan_.scratch_bytes * pass.tokens(), alignment);
  std::byte* scratch = TRY(backend_.scratch(scratch_size + weight_stash_size(pass.tokens())));
  Frame frame{pass, tensors, gradients, scratch};
  frame.gradients.weight_stash = scratch + scratch_size;
  return walk_backward(frame, Deferred::computed);
}

Status Layer::backward_input(const Pass& pass, const Tensors& tensors, const Gradients& gradients) {
  std::byte* scratch = TRY(backend_.scratch(plan_.scratch_bytes * pass.tokens()));
  return walk_backward({pass, tensors, gradients, scratch}, Deferred::left);
}

Status Layer::backward_weights(const Pass& pass, const Tensors& tensors,
                               const Gradients& gradients) {
  const Frame frame{pass, tensors, gradients};
  // Last to first, as a whole backward adds to a parameter that two steps share.
  for (std::size_t index = plan_.steps.size(); index-- > 0;) {
    if (const PlannedStep& step = plan_.steps[index]; step.traits.defers_weights) {
      TRY(add_weight_gradients(step, frame));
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
