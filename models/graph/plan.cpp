#include "models/graph/plan.hpp"

#include <algorithm>

namespace headrace::models {
namespace {

// A value's gradient is the sum of a share from each of its readers. The backward meets them from
// last to first, and the kernel that writes a share adds those before it in its epilogue.
class Planner {
 public:
  Planner(const std::vector<Step>& steps, std::int64_t input_width, const Geometry& geometry)
      : geometry_(geometry), input_width_(input_width), values_(steps.size() + 1) {
    for (const Step& step : steps) {
      plan_.steps.push_back({step});
      for (const ValueId input : step.inputs) {
        ++values_[input].shares_left;
        values_[input].read = std::max(values_[input].read, step.traits.inputs_read);
        values_[input].is_read_later |= step.traits.defers_weights;
      }
      if (step.addend) {
        ++values_[*step.addend].shares_left;
      }
    }
  }

  LayerPlan run(bool has_loss) && {
    plan_.loss_saved = place(Block::stash, has_loss ? 1 : 0, DType::f32);
    const ValueId output = plan_.steps.size();
    for (ValueId value = 1; value <= output; ++value) {
      plan_forward(step_of(value), value == output, values_[value]);
    }
    if (has_loss) {
      plan_.loss_gradient = last_write(output, step_of(output).output);
    } else {
      values_[output].sum = {Block::output_gradient};
    }
    for (ValueId value = output; value != layer_input; --value) {
      plan_backward(value);
    }
    return std::move(plan_);
  }

 private:
  struct Value {
    int shares_left = 0;
    InputsRead read = InputsRead::never;  // By the backward of any of its readers.
    bool is_read_later = false;           // By a weight half.
    Slot sum;                             // Of the shares so far.
    bool is_undone = false;  // Whether the backward of its pointwise operations has been done.
  };

  PlannedStep& step_of(ValueId value) { return plan_.steps[value - 1]; }

  std::int64_t& bytes_of(Block block) {
    if (block == Block::scratch || block == Block::forward_scratch) {
      return block == Block::scratch ? plan_.scratch_bytes : plan_.forward_scratch_bytes;
    }
    return block == Block::stash ? plan_.stash_bytes : plan_.weight_stash_bytes;
  }

  Slot place(Block block, std::int64_t columns, DType dtype) {
    std::int64_t& used = bytes_of(block);
    const Slot slot{block, used, columns, columns == 0 ? 0 : geometry_.stride(columns, dtype),
                    dtype};
    used += slot.stride * static_cast<std::int64_t>(size_of(dtype));
    return slot;
  }

  void plan_forward(PlannedStep& step, bool is_last, const Value& value) {
    const bool is_recomputed = value.read == InputsRead::for_weights && is_worth_recomputing(step);
    const bool is_kept = value.read != InputsRead::never && !is_recomputed;
    if (is_recomputed) {
      const Block block = value.is_read_later ? Block::weight_stash : Block::scratch;
      step.recomputed = place(block, step.width, geometry_.dtype());
    }
    step.saved = place(Block::stash, step.traits.saved_columns, DType::f32);
    for (const FusedPointwise& fused : step.pointwise) {
      step.slopes.push_back(
          fused.saves_slopes() ? place(Block::stash, step.width, geometry_.dtype()) : Slot{});
    }
    step.output = place(is_last || is_kept ? Block::stash : Block::forward_scratch, step.width,
                        geometry_.dtype());
    step.keeps_result = is_kept && step.pointwise.empty() && !step.addend;
  }

  // On a CPU, a sweep takes no time beside the products. On a GPU it does.
  [[nodiscard]] bool is_worth_recomputing(const Step& step) const {
    return geometry_.is_host() && step.traits.is_cheap && step.pointwise.empty() && !step.addend;
  }

  void plan_backward(ValueId value) {
    PlannedStep& step = step_of(value);
    const Slot sum = values_[value].sum;
    if (step.addend && values_[*step.addend].sum.block == Block::none) {
      values_[*step.addend].sum = sum;
      --values_[*step.addend].shares_left;
    } else if (step.addend) {
      step.copies.push_back({sum, write_share(*step.addend, false)});
    }

    step.gradient = sum;
    const bool must_undo = !step.pointwise.empty() && !values_[value].is_undone;
    if (must_undo || (lasting_block(step) != Block::scratch && sum.block == Block::scratch)) {
      step.gradient = place(lasting_block(step), step.width, geometry_.dtype());
      step.copies.push_back({sum, {value, step.gradient, {}, must_undo}});
    }
    if (const Slot* slopes = first_slopes(step)) {
      step.gradient = *slopes;
    }

    for (const ValueId input : step.inputs) {
      step.input_gradients.push_back(write_share(input, step.traits.overwrites_inputs));
    }
  }

  GradientWrite write_share(ValueId value, bool may_overwrite) {
    const std::int64_t width = value == layer_input ? input_width_ : step_of(value).width;
    Value& state = values_[value];
    if (--state.shares_left > 0) {
      const GradientWrite write{value, place(Block::scratch, width, geometry_.dtype()), state.sum};
      state.sum = write.target;
      return write;
    }
    if (value == layer_input) {
      return {value, {Block::input_gradient}, state.sum};
    }
    PlannedStep& step = step_of(value);
    // With an earlier share, the value has another reader, whose weight half may need it.
    if (may_overwrite && state.sum.block == Block::none) {
      step.keeps_result = false;
      return last_write(value, step.output);
    }
    const bool is_copied = !step.pointwise.empty() && !can_undo(value);
    const Block block = is_copied ? Block::scratch : lasting_block(step);
    return last_write(value, place(block, width, geometry_.dtype()));
  }

  GradientWrite last_write(ValueId value, const Slot& target) {
    Value& state = values_[value];
    const GradientWrite write{value, target, state.sum, can_undo(value)};
    state.sum = target;
    state.is_undone = write.undoes_pointwise;
    return write;
  }

  // An epilogue adds last, which is too late for the other shares. And a step's addend needs the
  // gradient as it is.
  bool can_undo(ValueId value) {
    return values_[value].sum.block == Block::none && !step_of(value).addend;
  }

  // Where a step's gradient lasts as long as it is needed. Slopes hold it for themselves.
  static Block lasting_block(const PlannedStep& step) {
    const bool is_read_later = step.traits.defers_weights && first_slopes(step) == nullptr;
    return is_read_later ? Block::weight_stash : Block::scratch;
  }

  static const Slot* first_slopes(const PlannedStep& step) {
    const auto found = std::ranges::find(step.slopes, Block::stash, &Slot::block);
    return found == step.slopes.end() ? nullptr : &*found;
  }

  const Geometry& geometry_;
  std::int64_t input_width_;
  std::vector<Value> values_;
  LayerPlan plan_;
};

}  // namespace

LayerPlan make_plan(const spec::Layer& layer, DType input_dtype, const Geometry& geometry) {
  const std::vector<Step> steps = fuse(layer, input_dtype != geometry.dtype());
  return Planner(steps, layer.input_width, geometry).run(layer.loss.has_value());
}

}  // namespace headrace::models
