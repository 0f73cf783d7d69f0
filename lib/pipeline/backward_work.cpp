#include "pipeline/backward_work.hpp"

namespace headrace {
namespace {

Result<Tensor> on_the_cpu(const View& view, const DeviceContext& compute) {
  if (view.is_on_cpu()) {
    return view.is_contiguous() ? view.borrow() : view.copy(*compute.cpu_pool);
  }
  Tensor tensor = TRY(compute.device->borrow_or_copy(view, *compute.pool));
  tensor.buffer = TRY(compute.device->download(tensor.buffer));
  return tensor;
}

Result<std::vector<std::int64_t>> read_indices(const View& view, const DeviceContext& compute) {
  const Tensor narrow = TRY(on_the_cpu(view, compute));
  std::vector<std::int64_t> indices(view.layout().elements());
  for (std::int64_t place = 0; place < std::ssize(indices); ++place) {
    indices[place] = narrow.as_indices()[place];
  }
  return indices;
}

bool are_rows_of(const Layout& rows, std::int64_t count, const Layout& table) {
  return is_trainable(rows.dtype()) && !rows.shape().empty() && !table.shape().empty() &&
         rows.shape().front() == count &&
         std::ranges::equal(rows.shape().subspan(1), table.shape().subspan(1));
}

}  // namespace

double BackwardWork::read_loss_factor() {
  run_.state.loss_factor_read.store(tensors_.loss_factor, std::memory_order_relaxed);
  return tensors_.loss_factor;
}

Status BackwardWork::add_to_loss(const Scalar& sum) {
  if (!is_last_layer()) {
    return fail(Code::order, "only the last layer adds to the loss, and not layer {}", layer());
  }
  return totals_.add_to_loss(tensors_.micro_batch, sum);
}

bool BackwardWork::has_output_gradient(std::string_view name) const {
  const Result<MicroBatchTensors::Value*> value = output(name);
  return value.ok() && value.value()->gradient.has_value();
}

Result<const Tensor*> BackwardWork::output_gradient(std::string_view name) {
  MicroBatchTensors::Value* value = TRY(output(name));
  if (!value->differentiable) {
    return fail(Code::argument, "{} of layer {} was not given as differentiable",
                title("output", name), layer());
  }
  if (!value->gradient) {
    value->gradient = TRY(Tensor::allocate(pool_, value->tensor->layout));
    device_.zero(value->gradient->buffer);
  }
  return &*value->gradient;
}

Result<const Tensor*> BackwardWork::allocate_input_gradient(std::string_view name) {
  const VacantGradient vacant = TRY(vacant_input_gradient(name));
  *vacant.gradient = TRY(Tensor::allocate(pool_, *vacant.layout));
  return &**vacant.gradient;
}

Status BackwardWork::give_input_gradient(std::string_view name, const View& view,
                                         std::optional<std::uint64_t> ticket) {
  const VacantGradient vacant = TRY(vacant_input_gradient(name));
  if (view.layout() != *vacant.layout) {
    return fail(Code::argument, "{} is {}, but its gradient is {}", title("input", name),
                to_string(*vacant.layout), to_string(view.layout()));
  }
  *vacant.gradient = TRY(take_from_host(view, ticket));
  return {};
}

Result<const Tensor*> BackwardWork::parameter_gradient(std::string_view name) {
  Accumulator* sum = TRY(dense_accumulator(name));
  sum->is_given = true;
  return &*sum->dense;
}

Status BackwardWork::add_parameter_gradient(std::string_view name, const View& gradient) {
  Accumulator* sum = TRY(dense_accumulator(name));
  const Layout& layout = gradient.layout();
  if (!is_trainable(layout.dtype()) || layout.with_dtype(DType::f32) != sum->dense->layout) {
    return fail(Code::argument, "cannot add {} to the gradient of \"{}\", which is {}",
                to_string(layout), name, to_string(sum->dense->layout));
  }
  device_.add(*sum->dense, TRY(device_.borrow_or_copy(gradient, pool_)));
  sum->is_given = true;
  return {};
}

Status BackwardWork::add_sparse_gradient(std::string_view name, const View& indices,
                                         const View& rows) {
  Accumulator* sum = TRY(accumulator(name));
  const Layout& table = TRY(parameter(name))->values.layout;
  const Layout& list = indices.layout();
  if (list.shape().size() != 1 || !is_index(list.dtype())) {
    return fail(Code::argument, "the indices are {}, not a vector of integers that fit i64",
                to_string(list));
  }
  if (!are_rows_of(rows.layout(), list.elements(), table)) {
    return fail(Code::argument, "{} is not {} rows of \"{}\", which is {}",
                to_string(rows.layout()), list.elements(), name, to_string(table));
  }
  const std::int64_t height = table.shape().front();
  const Tensor addend = TRY(device_.borrow_or_copy(rows, pool_));
  if (sum->dense && !indices.is_on_cpu()) {
    TRY(check_indices(indices, {.size = height}, fmt::format("a row is outside \"{}\"", name)));
    device_.add_rows(sum->dense->buffer, TRY(device_.borrow_or_copy(indices, pool_)), addend);
    sum->is_given = true;
    return {};
  }

  // Only the CPU can keep count of which rows a sparse gradient has.
  std::vector<std::int64_t> known = TRY(read_indices(indices, run_.compute));
  TRY(check_row_indices(known, height).within(name));
  if (sum->rows) {
    TRY(sum->rows->add(known, addend));
  } else {
    const Buffer borrowed = Buffer::borrow(known.data(), known.size() * sizeof(std::int64_t));
    const Buffer uploaded = TRY(device_.upload(borrowed, pool_));
    device_.add_rows(sum->dense->buffer, Tensor::vector(DType::i64, uploaded), addend);
  }
  sum->is_given = true;
  return {};
}

Status BackwardWork::pass_gradients_back() {
  if (run_.state.loss_factor_read.load(std::memory_order_relaxed) == tensors_.loss_factor) {
    run_.state.tally.host_knew_loss_factor = true;
  }
  for (std::size_t index = 0; index < input_gradients_.size(); ++index) {
    std::optional<Tensor>& own = input_gradients_[index];
    std::optional<Tensor>& later = tensors_.values[routes_.inputs[index].tensor].gradient;
    if (own && later) {
      // Either term may be attached memory, which is not ours to change.
      Tensor sum = TRY(Tensor::allocate(pool_, own->layout));
      device_.copy(sum.buffer, later->buffer);
      device_.add(sum, *own);
      later = std::move(sum);
    } else if (own) {
      later = std::move(own);
    }
  }
  if (kind_ != WorkKind::backward_input) {
    for (const Port& port : routes_.outputs) {
      tensors_.values[port.tensor].gradient.reset();
    }
  }
  return {};
}

Result<BackwardWork::VacantGradient> BackwardWork::vacant_input_gradient(std::string_view name) {
  if (kind_ == WorkKind::backward_weight) {
    return fail(Code::order, "it is too late for an input's gradient in {}", describe());
  }
  const MicroBatchTensors::Value* value = TRY(input(name));
  if (!value->differentiable) {
    return fail(Code::argument, "{} of layer {} is not differentiable", title("input", name),
                layer());
  }
  std::optional<Tensor>& gradient = input_gradients_[TRY(input_port(name)) - routes_.inputs.data()];
  if (gradient) {
    return fail(Code::order, "{} has given the gradient of {} already", describe(),
                title("input", name));
  }
  return VacantGradient{&gradient, &value->tensor->layout};
}

Result<Accumulator*> BackwardWork::accumulator(std::string_view name) {
  const Weights::Use use = TRY(use_of(name));
  if (store_.parameters()[use.parameter].frozen) {
    return fail(Code::argument, "parameter \"{}\" is frozen, so it takes no gradient", name);
  }
  return &store_.gradients().of_use(use.parameter, use.use);
}

Result<Accumulator*> BackwardWork::dense_accumulator(std::string_view name) {
  Accumulator* sum = TRY(accumulator(name));
  if (!sum->dense) {
    return fail(Code::argument, "layer {} declared \"{}\" sparse, so it gives the gradient as rows",
                layer(), name);
  }
  return sum;
}

}  // namespace headrace
