#include "pipeline/forward_work.hpp"

namespace headrace {

Status ForwardWork::check_finished() const {
  if (is_last_layer() && request().wants_loss && !loss_ && !is_recomputation_) {
    return fail(Code::order, "{} has reported no loss, which the last layer must", describe());
  }
  // Only a recomputation finds gradients waiting, and they are for the first forward's outputs.
  for (const Port& port : routes_.outputs) {
    const MicroBatchTensors::Value& value = tensors_.values[port.tensor];
    if (value.gradient &&
        !(value.tensor && value.differentiable && value.tensor->layout == value.gradient->layout)) {
      return fail(Code::order, "{} is a recomputation, and must give {} as differentiable {} again",
                  describe(), title("output", port.name), to_string(value.gradient->layout));
    }
  }
  return {};
}

Result<const Tensor*> ForwardWork::allocate_output(std::string_view name, const Layout& layout,
                                                   bool differentiable) {
  MicroBatchTensors::Value* value = TRY(vacant_output(name, layout, differentiable));
  value->tensor = TRY(Tensor::allocate(pool_, layout));
  value->differentiable = differentiable;
  return &*value->tensor;
}

Status ForwardWork::give_output(std::string_view name, const View& view, bool differentiable,
                                std::optional<std::uint64_t> ticket) {
  MicroBatchTensors::Value* value = TRY(vacant_output(name, view.layout(), differentiable));
  value->tensor = TRY(take_from_host(view, ticket));
  value->differentiable = differentiable;
  return {};
}

Status ForwardWork::report_loss(const ReportedLoss& loss) {
  if (!is_last_layer()) {
    return fail(Code::order, "only the last layer reports the loss; layer {} can add a loss term",
                layer());
  }
  if (loss_) {
    return fail(Code::order, "{} has reported its loss already", describe());
  }
  TRY(check_loss_weight(loss.weight.value));
  const Scalar sum = TRY(keep(loss.sum));
  loss_ = {sum, TRY(keep(loss.weight))};
  return {};
}

Status ForwardWork::add_loss_term(std::string_view name, const Scalar& sum) {
  TRY(check_series_name(name).within("a loss term"));
  if (!is_recomputation_) {
    const Scalar kept = TRY(keep(sum));
    tensors_.loss_terms.push_back({std::string(name), kept});
  }
  return {};
}

Result<Scalar> ForwardWork::keep(Scalar scalar) const {
  if (!scalar.is_known()) {
    const Buffer copy = TRY(pool_.allocate(scalar.on_device.size()));
    device_.copy(copy, std::exchange(scalar.on_device, copy));
  }
  return scalar;
}

Result<MicroBatchTensors::Value*> ForwardWork::vacant_output(std::string_view name,
                                                             const Layout& layout,
                                                             bool differentiable) const {
  MicroBatchTensors::Value& value = tensors_.values[TRY(output_port(name))->tensor];
  if (value.tensor) {
    return fail(Code::order, "{} has given {} already", describe(), title("output", name));
  }
  if (differentiable && !is_floating(layout.dtype())) {
    return fail(Code::argument, "{} is {}, which cannot have a gradient", title("output", name),
                to_string(layout));
  }
  return &value;
}

}  // namespace headrace
