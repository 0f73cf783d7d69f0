#include "models/runtime/runner.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "capi/entry/guard.hpp"

namespace headrace::models {
namespace {

using capi::adopt;

DType dtype_of(const DLTensor& view) { return static_cast<DType>(headrace_tensor_dtype(&view)); }

Rows rows_of(const DLTensor& view, const TokenShape& shape, std::int64_t width) {
  return Rows::dense(view.data, shape.tokens(), width, dtype_of(view));
}

constexpr const char* stash_name = "headrace.stash";
constexpr const char* weight_stash_name = "headrace.weight";

// Null if there is nothing to keep.
Result<std::byte*> allocate_stash(headrace_work* work, const char* name, std::int64_t bytes) {
  DLTensor view{};
  if (bytes > 0) {
    TRY(adopt(headrace_work_allocate_stash(work, name, HEADRACE_DTYPE_U8, 1, &bytes, &view)));
  }
  return static_cast<std::byte*>(view.data);
}

// It is missing only if the host has computed the earlier item itself.
Result<std::byte*> find_stash(const headrace_work* work, const char* name, std::int64_t bytes) {
  DLTensor view{};
  if (bytes > 0) {
    TRY(adopt(headrace_work_stash(work, name, &view)));
  }
  return static_cast<std::byte*>(view.data);
}

Result<std::optional<DLTensor>> optional_input(const headrace_work* work, const char* name) {
  if (headrace_work_has_input(work, name) == 0) {
    return std::nullopt;
  }
  DLTensor view;
  TRY(adopt(headrace_work_input(work, name, &view)));
  return view;
}

// A loss as the engine takes it. `loss` is in the memory of `device`.
struct LossTensors {
  DLTensor sum{};
  DLTensor weight{};

  LossTensors(const LossSum* loss, DLDevice device) {
    headrace_tensor_wrap(const_cast<double*>(&loss->sum), HEADRACE_DTYPE_F64, 0, nullptr, &sum);
    headrace_tensor_wrap(const_cast<double*>(&loss->weight), HEADRACE_DTYPE_F64, 0, nullptr,
                         &weight);
    sum.device = weight.device = device;
  }
};

Status report_metrics(headrace_work* work, const LossTensors& loss) {
  TRY(adopt(headrace_work_report_metric_tensors(work, "CrossEntropy", &loss.sum, &loss.weight,
                                                HEADRACE_METRIC_MEAN)));
  return adopt(headrace_work_report_metric_tensors(work, "Perplexity", &loss.sum, &loss.weight,
                                                   HEADRACE_METRIC_EXP_OF_MEAN));
}

// A null total is that of no tokens.
Status report(headrace_work* work, Loss kind, const LossSum* total, DLDevice device) {
  const LossSum nothing;
  const LossTensors loss =
      total == nullptr ? LossTensors(&nothing, {kDLCPU, 0}) : LossTensors(total, device);
  TRY(adopt(headrace_work_report_loss_tensors(work, &loss.sum, &loss.weight)));
  return kind == Loss::cross_entropy ? report_metrics(work, loss) : Status();
}

}  // namespace

// What a forward and a backward both read from their work item.
struct Runner::Item {
  headrace_work* work;
  std::size_t index;
  const spec::Layer& layer;
  TokenShape shape;
  DLTensor input;
  std::optional<DLTensor> targets;
  std::optional<DLTensor> offsets;
  std::optional<DLTensor> given_labelled;
  std::optional<LabelledTokens> labelled;  // If the loss is to be computed in blocks.
  bool input_wants_gradient;
  bool has_backward = false;
  Pass pass;

  [[nodiscard]] const spec::Embedding* embedding() const { return layer.find<spec::Embedding>(); }
  [[nodiscard]] Rows input_rows() const {
    return layer.input_width == 0 ? Rows{} : rows_of(input, shape, layer.input_width);
  }
};

Runner::Runner(const Description& model, std::unique_ptr<Backend> backend)
    : model_(model),
      backend_(std::move(backend)),
      layers_(make_layers(model, *backend_)),
      bindings_(model.parameters().size()) {
  for (const spec::Layer& layer : model.layers()) {
    facts_.push_back({layer.needs_positions(), layer.needs_samples(), layer.has_blocked_loss()});
  }
}

Status Runner::compute(headrace_work* work, SequenceCache* cache) {
  const std::int32_t kind = headrace_work_kind(work);
  if (kind < 0) {
    return fail(Code::argument, "the pointer given as a headrace_work is not a current item");
  }
  if (kind == HEADRACE_WORK_UPDATE) {
    return fail(Code::argument,
                "the item is no forward or backward; with optimizer.type \"host\", updates are the "
                "host's to compute");
  }
  const auto layer = static_cast<std::size_t>(headrace_work_layer(work));
  if (layer >= layers_.size()) {
    return fail(Code::argument, "the item is for layer {}, but the model has {}", layer,
                layers_.size());
  }
  // The copies of weights are made anew in each run, so only those of lost layers are given up.
  if (const std::int64_t moves = headrace_work_moves(work); std::exchange(moves_, moves) != moves) {
    layers_ = make_layers(model_, *backend_);
    backend_->drop_weight_copies();
  }
  const auto body = [&] {
    return kind == HEADRACE_WORK_FORWARD ? forward(work, layer, cache) : backward(work, layer);
  };
  const Status status =
      backend_->queue(headrace_work_stream(work), headrace_work_run(work), std::cref(body));
  return status.ok() || status.error().rank != Error::no_rank
             ? status
             : status.error().within(model_.layers()[layer].name);
}

Result<Runner::Item> Runner::read_item(headrace_work* work, std::size_t index) {
  const spec::Layer& layer = model_.layers()[index];
  DLTensor input;
  TRY(adopt(headrace_work_input(work, nullptr, &input)));
  const TokenShape shape =
      TRY(check_input(layer, facts_[index].needs_positions, layers_[index].input_dtype(), input));
  Item item{.work = work,
            .index = index,
            .layer = layer,
            .shape = shape,
            .input = input,
            .input_wants_gradient = headrace_work_input_is_differentiable(work, nullptr) != 0,
            .pass = {.parameters = bindings_, .samples = shape.samples, .length = shape.length}};
  if (item.embedding() != nullptr && backend_->is_host()) {
    TRY(read_token_ids(input, item.embedding()->vocabulary, token_ids_));
    item.pass.token_ids = {token_ids_.data()};
  } else if (item.embedding() != nullptr) {
    item.pass.token_ids = {input.data, dtype_of(input)};
  }
  if (facts_[index].needs_samples) {
    TRY(read_packing(item));
  }
  TRY(bind_parameters(item));
  if (headrace_work_is_training(work) == 0) {
    return item;
  }
  const auto is_trained = [&](const spec::ParameterUse& use) {
    return bindings_[use.id].is_trained;
  };
  item.has_backward =
      item.input_wants_gradient || std::ranges::any_of(layer.parameters, is_trained);
  item.pass.keeps_state = item.has_backward && headrace_work_keeps_state(work) != 0;
  const bool may_drop = facts_[index].needs_samples && shape.tokens() > 0;
  random_keys_.resize(may_drop ? item.pass.samples : 0);
  for (std::int64_t row = 0; row < std::ssize(random_keys_); ++row) {
    random_keys_[row] = headrace_work_random_key(work, row);
  }
  item.pass.random_keys = random_keys_;
  return item;
}

Status Runner::read_packing(Item& item) {
  item.offsets = TRY(optional_input(item.work, offsets_name));
  Pass& pass = item.pass;
  const std::int64_t limit = model_.positions();
  if (item.offsets) {
    const DLTensor& offsets = *item.offsets;
    TRY(check_offsets(item.shape, offsets));
    const std::int64_t tokens = item.shape.tokens();
    pass.samples = offsets.shape[0] - 1;
    if (backend_->is_host()) {
      pass.length = TRY(read_offsets(offsets, tokens, offsets_));
      pass.packing = {{offsets_.data()}, tokens};
    } else {
      pass.length = limit > 0 ? std::min(tokens, limit) : tokens;
      pass.packing = {{offsets.data, dtype_of(offsets)}, tokens};
    }
  }
  if (limit > 0 && pass.length > limit && facts_[item.index].needs_positions) {
    return fail(Code::argument, "a row has {} tokens, but the model has only {} positions",
                pass.length, limit);
  }
  return {};
}

Status Runner::bind_parameters(const Item& item) {
  for (const spec::ParameterUse& use : item.layer.parameters) {
    const spec::Parameter& parameter = model_.parameters()[use.id];
    DLTensor view;
    TRY(adopt(headrace_work_parameter(item.work, parameter.name.c_str(), &view)));
    TRY(check_view(parameter, view));
    bindings_[use.id] = {
        .values = view.data,
        .dtype = parameter.layout.dtype(),
        .is_trained = headrace_work_parameter_is_frozen(item.work, parameter.name.c_str()) == 0};
  }
  return {};
}

Status Runner::bind_gradients(const Item& item) {
  for (const spec::ParameterUse& use : item.layer.parameters) {
    if (bindings_[use.id].is_trained && !use.is_sparse) {
      DLTensor view;
      TRY(adopt(headrace_work_parameter_gradient(item.work,
                                                 model_.parameters()[use.id].name.c_str(), &view)));
      bindings_[use.id].gradient = static_cast<float*>(view.data);
    }
  }
  return {};
}

Status Runner::read_targets(Item& item) {
  if (headrace_work_has_input(item.work, targets_name) == 0) {
    return fail(Code::argument, "the micro-batch has no tensor \"{}\", which the loss needs",
                targets_name);
  }
  DLTensor targets;
  TRY(adopt(headrace_work_input(item.work, targets_name, &targets)));
  TRY(check_targets(item.layer, item.shape, targets));
  item.targets = targets;
  if (item.layer.loss == Loss::mean_squared_error) {
    item.pass.target_values = rows_of(targets, item.shape, item.layer.output_width());
  } else if (backend_->is_host()) {
    TRY(read_target_classes(targets, item.shape, item.layer.output_width(), target_classes_));
    item.pass.target_classes = {target_classes_.data()};
  } else {
    item.pass.target_classes = {targets.data, dtype_of(targets)};
  }
  if (!facts_[item.index].has_blocked_loss) {
    return {};
  }
  const std::optional<DLTensor>& given = item.given_labelled =
      TRY(optional_input(item.work, labelled_name));
  if (given) {
    TRY(check_labelled(item.shape, *given));
  }
  // A GPU knows how many tokens are labelled, without a wait, only from the length of that list.
  if (backend_->is_host()) {
    TRY(find_labelled(target_classes_, given, labelled_));
    item.labelled = {{labelled_.data()}, std::ssize(labelled_)};
  } else if (given) {
    item.labelled = {{given->data, dtype_of(*given)}, given->shape[0]};
  }
  return {};
}

Status Runner::check_on_gpu(const Item& item) {
  if (const spec::Embedding* embedding = item.embedding()) {
    TRY(adopt(headrace_work_check_indices(item.work, &item.input, embedding->vocabulary, 0,
                                          "a token is outside the vocabulary")));
  }
  if (item.targets && item.layer.loss == Loss::cross_entropy) {
    TRY(adopt(headrace_work_check_indices(item.work, &*item.targets, item.layer.output_width(),
                                          ignored_class, "a target is outside the vocabulary")));
  }
  const std::int64_t tokens = item.shape.tokens();
  const auto check = [&](std::int64_t* numbers, std::int64_t count, std::int64_t most,
                         const char* complaint) {
    DLTensor tensor;
    headrace_tensor_wrap(numbers, HEADRACE_DTYPE_I64, 1, &count, &tensor);
    tensor.device = item.input.device;
    return adopt(headrace_work_check_indices(item.work, &tensor, most + 1, 0, complaint));
  };
  IndexChecks& checks = *backend_->index_checks();
  const Pass& pass = item.pass;
  if (item.offsets) {
    TRY(adopt(headrace_work_check_indices(item.work, &*item.offsets, tokens + 1, 0,
                                          "an offset is outside the micro-batch")));
    std::int64_t* lengths = TRY(checks.sample_lengths(pass));
    TRY(check(lengths, pass.samples, facts_[item.index].needs_positions ? pass.length : tokens,
              "the offsets must rise from 0 to the tokens of the micro-batch, by at most the "
              "model's positions at a time, but a sample's length is wrong"));
  }
  if (item.given_labelled && item.labelled) {
    TRY(adopt(headrace_work_check_indices(item.work, &*item.given_labelled, tokens, 0,
                                          "a labelled place is outside the micro-batch")));
    const LabelledTokens& labelled = *item.labelled;
    std::int64_t* faults = TRY(checks.misplaced_labels(pass, labelled.places, labelled.count));
    TRY(check(faults, tokens, 0,
              "\"labelled\" must list, in order, the places of the targets that are not -100, but "
              "has a fault"));
  }
  return {};
}

void Runner::prepare_to_generate(Item& item, SequenceCache& cache) {
  Pass& pass = item.pass;
  pass.first_position = cache.length();
  pass.cache = [this, &cache, &item](std::uint64_t salt, std::int64_t columns) {
    return cache.rows(*backend_, item.index, salt, columns, item.pass.length);
  };
  if (facts_[item.index].has_blocked_loss) {
    static constexpr std::array<std::int64_t, 2> one_token{1, 1};
    item.input.data = item.input_rows().at(pass.length - 1, 0);
    item.shape = {.axes = one_token};
    pass.length = 1;
  }
}

Result<const LossSum*> Runner::compute_blocks(const Item& item, const Layer::Gradients* gradients) {
  const std::int64_t block = BlockedLoss::usual_block(item.layer.output_width(), *backend_);
  return BlockedLoss(layers_[item.index], *backend_, block)
      .compute(item.pass, item.input_rows(), *item.labelled, gradients);
}

// Where a backward follows, it is left to compute the sum.
Status Runner::forward_in_blocks(const Item& item) {
  if (item.has_backward && item.labelled->count > 0) {
    return adopt(
        headrace_work_report_loss(item.work, 0, static_cast<double>(item.labelled->count)));
  }
  return report(item.work, Loss::cross_entropy, TRY(compute_blocks(item, nullptr)),
                item.input.device);
}

Status Runner::backward_in_blocks(const Item& item, const Layer::Gradients& gradients) {
  const LossSum* total = TRY(compute_blocks(item, &gradients));
  if (total == nullptr) {
    return {};
  }
  const LossTensors loss(total, item.input.device);
  TRY(adopt(headrace_work_add_to_loss(item.work, &loss.sum)));
  return report_metrics(item.work, loss);
}

Status Runner::forward(headrace_work* work, std::size_t index, SequenceCache* cache) {
  Item item = TRY(read_item(work, index));
  if (cache != nullptr) {
    prepare_to_generate(item, *cache);
  }
  Layer& layer = layers_[index];
  const Pass& pass = item.pass;
  const bool wants_loss = item.layer.loss && headrace_work_wants_loss(work) != 0;
  const bool has_output =
      !item.layer.loss || (headrace_work_wants_outputs(work) != 0 && !item.has_backward);
  if (wants_loss) {
    TRY(read_targets(item));
  }

  Layer::Tensors tensors{.input = item.input_rows()};
  if (has_output) {
    const Layout layout =
        TRY(item.shape.with_width(item.layer.output_width(), layer.output_dtype()));
    DLTensor output;
    TRY(adopt(headrace_work_allocate_output(
        work, nullptr, static_cast<headrace_dtype>(layout.dtype()), dimensions_of(layout),
        layout.shape().data(), item.has_backward ? HEADRACE_OUTPUT_DIFFERENTIABLE : 0, &output)));
    tensors.output = rows_of(output, item.shape, item.layer.output_width());
  }

  if (pass.tokens() == 0) {
    return wants_loss ? report(work, *item.layer.loss, nullptr, item.input.device) : Status();
  }
  if (!backend_->is_host() && headrace_work_is_recomputation(work) == 0) {
    TRY(check_on_gpu(item));
  }
  if (item.labelled && !has_output) {
    return forward_in_blocks(item);
  }
  const std::int64_t bytes = layer.stash_size(pass.tokens(), has_output);
  tensors.stash = TRY(pass.keeps_state ? allocate_stash(work, stash_name, bytes)
                                       : backend_->caller_scratch(bytes));
  TRY(layer.forward(pass, tensors));
  if (!wants_loss) {
    return {};
  }
  return report(work, *item.layer.loss, TRY(layer.loss(pass, tensors)), item.input.device);
}

Status Runner::backward(headrace_work* work, std::size_t index) {
  Item item = TRY(read_item(work, index));
  std::int32_t kind = headrace_work_kind(work);
  if (!item.has_backward || item.pass.tokens() == 0) {
    return {};
  }
  // No stage waits for a layer whose input wants no gradient, so all its work can be put off.
  if (!item.input_wants_gradient) {
    if (kind == HEADRACE_WORK_BACKWARD_INPUT) {
      return {};
    }
    kind = HEADRACE_WORK_BACKWARD;
  }
  TRY(bind_gradients(item));
  item.pass.add_rows = [this, &item](ParameterId table, const Rows& rows) {
    return add_rows(item, table, rows);
  };

  Layer::Gradients gradients;
  DLTensor view;
  if (item.layer.loss) {
    TRY(read_targets(item));
    gradients.loss_factor = static_cast<float>(headrace_work_loss_factor(work));
  } else {
    TRY(adopt(headrace_work_output_gradient(work, nullptr, &view)));
    gradients.output = rows_of(view, item.shape, item.layer.output_width());
  }

  if (item.input_wants_gradient && kind != HEADRACE_WORK_BACKWARD_WEIGHT) {
    TRY(adopt(headrace_work_allocate_input_gradient(work, nullptr, &view)));
    gradients.input = rows_of(view, item.shape, item.layer.input_width);
  }
  if (item.labelled) {
    return backward_in_blocks(item, gradients);
  }

  Layer& layer = layers_[index];
  const std::int64_t tokens = item.pass.tokens();
  std::byte* const stash =
      TRY(find_stash(work, stash_name, layer.stash_size(tokens, !item.layer.loss)));
  const Layer::Tensors tensors{.input = item.input_rows(), .stash = stash};
  if (kind == HEADRACE_WORK_BACKWARD_WEIGHT) {
    gradients.weight_stash =
        TRY(find_stash(work, weight_stash_name, layer.weight_stash_size(tokens)));
    return layer.backward_weights(item.pass, tensors, gradients);
  }
  if (kind == HEADRACE_WORK_BACKWARD) {
    return layer.backward(item.pass, tensors, gradients);
  }
  gradients.weight_stash =
      TRY(allocate_stash(work, weight_stash_name, layer.weight_stash_size(tokens)));
  return layer.backward_input(item.pass, tensors, gradients);
}

Status Runner::add_rows(const Item& item, ParameterId table, const Rows& rows) const {
  const std::array shape{rows.rows, rows.columns};
  std::array strides{rows.stride, std::int64_t{1}};
  DLTensor indices;
  DLTensor values;
  const Indices& ids = item.pass.token_ids;
  headrace_tensor_wrap(const_cast<void*>(ids.data), static_cast<headrace_dtype>(ids.dtype), 1,
                       shape.data(), &indices);
  headrace_tensor_wrap(rows.data, static_cast<headrace_dtype>(rows.dtype), 2, shape.data(),
                       &values);
  indices.device = values.device = item.input.device;
  values.strides = strides.data();
  return adopt(headrace_work_add_sparse_gradient(item.work, model_.parameters()[table].name.c_str(),
                                                 &indices, &values));
}

}  // namespace headrace::models
