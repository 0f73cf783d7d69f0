#include "models/chain.hpp"

#include <map>
#include <ranges>
#include <stdexcept>

#include "base/hash.hpp"
#include "models/kernels/cpu/quantize.hpp"
#include "models/runtime/cache.hpp"
#include "tensor/half.hpp"

namespace headrace::testing {

using namespace models;

namespace {

template <typename T>
T expect(Result<T> result) {
  if (!result.ok()) {
    throw std::runtime_error(result.error().message);
  }
  return std::move(result).value();
}

// All bits set is NaN in both dtypes.
std::vector<std::byte> not_numbers(std::int64_t bytes) {
  return std::vector<std::byte>(bytes, std::byte{0xff});
}

std::vector<std::byte> quantized_bytes(const spec::Parameter& parameter,
                                       const std::vector<float>& values) {
  const spec::Quantized& weight = parameter.quantized.value();
  const std::int64_t inputs = weight.inputs();
  std::vector<float> by_output = values;
  for (std::int64_t index = 0; !weight.is_transposed && index < std::ssize(values); ++index) {
    by_output[index] = values[index % inputs * weight.outputs() + index / inputs];
  }
  std::vector<std::byte> bytes(parameter.layout.bytes());
  ThreadPool pool(1);
  quantize(by_output, weight.rows_in(bytes.data()), pool);
  return bytes;
}

// On the host it has the exact size, so that a sanitizer sees a read beyond it.
Buffer exact_buffer(Backend& backend, std::size_t size) {
  if (!backend.is_host()) {
    return expect(backend.allocate(size));
  }
  const auto bytes = std::make_shared<std::vector<std::byte>>(size);
  return {std::shared_ptr<std::byte>(bytes, bytes->data()), size};
}

}  // namespace

Chain::Chain(const Description& model, std::unique_ptr<Backend> backend)
    : model_(model), backend_(std::move(backend)), layers_(make_layers(model, *backend_)) {}

template <typename Value>
void* Chain::upload(const std::vector<Value>& values) {
  if (values.empty()) {
    return nullptr;
  }
  const auto bytes = std::as_bytes(std::span(values));
  void* data = memory_.emplace_back(exact_buffer(*backend_, bytes.size())).data();
  expect(backend_->copy(data, bytes.data(), bytes.size()));
  return data;
}

float* Chain::upload_floats(const Reals& values) {
  return static_cast<float*>(upload(std::vector<float>(values.begin(), values.end())));
}

void* Chain::upload_parameter(const spec::Parameter& parameter, const Reals& values) {
  const std::vector<float> floats(values.begin(), values.end());
  switch (parameter.layout.dtype()) {
    case DType::bf16: return upload(std::vector<BFloat16>(floats.begin(), floats.end()));
    case DType::f16: return upload(std::vector<Float16>(floats.begin(), floats.end()));
    case DType::u8: return upload(quantized_bytes(parameter, floats));
    default: return upload(floats);
  }
}

Reals Chain::download(const Rows& dense) {
  Reals values(dense.rows * dense.columns);
  if (values.empty()) {
    return values;
  }
  std::vector<float> room(values.size());
  void* data = room.data();
  expect(backend_->copy(data, dense.data, values.size() * size_of(dense.dtype)));
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = dense.dtype == DType::f32
                        ? static_cast<const float*>(data)[index]
                        : static_cast<float>(static_cast<const BFloat16*>(data)[index]);
  }
  return values;
}

// Full of NaN, so that reading it before writing it shows.
std::byte* Chain::new_memory(std::int64_t bytes) {
  return static_cast<std::byte*>(upload(not_numbers(bytes)));
}

Rows Chain::new_rows(std::int64_t rows, std::int64_t columns, DType dtype) {
  const auto bytes = rows * columns * static_cast<std::int64_t>(size_of(dtype));
  return Rows::dense(new_memory(bytes), rows, columns, dtype);
}

void Chain::compute(const Backend::Body& body) { expect(backend_->time(runs_, body)); }

Pass Chain::begin(const Example& example, const Variables& variables) {
  ++runs_;
  memory_.clear();
  bindings_.clear();
  for (const spec::Parameter& parameter : model_.parameters()) {
    bindings_.push_back(
        {upload_parameter(parameter, variables[bindings_.size()]), parameter.layout.dtype()});
  }
  bindings_.push_back({upload_floats(variables.back())});
  Pass pass{.parameters = bindings_,
            .samples = example.samples,
            .length = example.length,
            .token_ids = {upload(example.token_ids)},
            .target_classes = {upload(example.target_classes)},
            .target_values =
                Rows::dense(upload_floats(example.target_values), example.samples * example.length,
                            model_.layers().back().output_width())};
  if (!example.offsets.empty()) {
    pass.packing = {{upload(example.offsets)}, pass.tokens()};
    pass.samples = std::ssize(example.offsets) - 1;
    const std::int64_t limit = model_.positions();
    pass.length = limit > 0 ? std::min(pass.length, limit) : pass.length;
  }
  return pass;
}

LossSum Chain::download(const LossSum* total) {
  LossSum loss;
  expect(backend_->copy(&loss, total, sizeof loss));
  return loss;
}

// Returns the predictions, unless a backward is to follow.
Rows Chain::run_layers(const Pass& pass) {
  tensors_.clear();
  Rows input = Rows::dense(bindings_.back().values, pass.tokens(), model_.layers()[0].input_width);
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    const spec::Layer& described = model_.layers()[index];
    Layer& layer = layers_[index];
    Layer::Tensors& tensors = tensors_.emplace_back(Layer::Tensors{.input = input});
    const bool has_output = !described.loss || !pass.keeps_state;
    if (has_output) {
      tensors.output = new_rows(pass.tokens(), described.output_width(), layer.output_dtype());
    }
    tensors.stash = new_memory(layer.stash_size(pass.tokens(), has_output));
    compute([&] { return layer.forward(pass, tensors); });
    input = tensors.output;
  }
  return input;
}

Answer Chain::forward(const Pass& pass) {
  const Reals predictions = download(run_layers(pass));
  const LossSum* total = nullptr;
  compute([&]() -> Status {
    total = TRY(layers_.back().loss(pass, tensors_.back()));
    return {};
  });
  const LossSum loss = download(total);
  return {predictions, loss.sum, loss.weight};
}

LossSum Chain::blocked_backward(const Pass& pass, const Example& example, const Options& options,
                                const Layer::Gradients& gradients) {
  std::vector<std::int64_t> places;
  for (std::int64_t token = 0; token < pass.tokens(); ++token) {
    if (example.target_classes[token] != ignored_class) {
      places.push_back(token);
    }
  }
  const LabelledTokens labelled{{upload(places)}, std::ssize(places)};
  BlockedLoss loss(layers_.back(), *backend_, options.loss_block);
  const LossSum* total = nullptr;
  compute([&]() -> Status {
    total = TRY(loss.compute(pass, tensors_.back().input, labelled, &gradients));
    return {};
  });
  return download(total);
}

// Returns the gradient of the model's input, if it wants one.
Rows Chain::backward(const Pass& pass, const Example& example, const Options& options,
                     Answer& answer) {
  std::map<std::size_t, Layer::Gradients> deferred;
  Layer::Gradients gradients{.loss_factor = options.loss_factor};
  for (std::size_t index = layers_.size(); index-- > 0;) {
    Layer& layer = layers_[index];
    const std::int64_t width = model_.layers()[index].input_width;
    const bool wants_input = width > 0 && (index > 0 || bindings_.back().is_trained);
    gradients.output = gradients.input;
    gradients.input = wants_input ? new_rows(pass.tokens(), width, layer.input_dtype()) : Rows{};
    if (options.loss_block > 0 && index + 1 == layers_.size()) {
      const LossSum loss = blocked_backward(pass, example, options, gradients);
      answer = {.loss = loss.sum, .weight = loss.weight};
    } else if (!options.splits) {
      compute([&] { return layer.backward(pass, tensors_[index], gradients); });
    } else if (wants_input) {
      gradients.weight_stash = new_memory(layer.weight_stash_size(pass.tokens()));
      compute([&] { return layer.backward_input(pass, tensors_[index], gradients); });
      deferred[index] = {.output = gradients.output, .weight_stash = gradients.weight_stash};
    }
  }
  // Other work comes between the halves, so scratch memory keeps nothing.
  if (options.splits) {
    constexpr std::int64_t spoiled_bytes = 1 << 20;
    compute([&] {
      return backend_->copy(expect(backend_->scratch(spoiled_bytes)),
                            not_numbers(spoiled_bytes).data(), spoiled_bytes);
    });
  }
  for (const auto& kept : std::views::reverse(deferred)) {
    const std::size_t index = kept.first;
    compute([&] { return layers_[index].backward_weights(pass, tensors_[index], kept.second); });
  }
  if (options.splits && gradients.input.data == nullptr) {
    compute([&] { return layers_[0].backward(pass, tensors_[0], gradients); });
  }
  return gradients.input;
}

Answer Chain::evaluate(const Example& example, const Variables& variables) {
  return forward(begin(example, variables));
}

Reals Chain::generate(const Example& example, const Variables& variables, std::int64_t prompt) {
  Pass pass = begin(example, variables);
  const auto* ids = static_cast<const std::int64_t*>(pass.token_ids.data);
  SequenceCache cache(example.length);
  pass.cache = [&](std::uint64_t salt, std::int64_t columns) {
    return cache.rows(*backend_, tensors_.size(), salt, columns, pass.length);
  };
  Reals predictions;
  for (pass.length = prompt; cache.length() < example.length; pass.length = 1) {
    pass.first_position = cache.length();
    pass.token_ids = {ids + pass.first_position};
    std::ranges::copy(download(run_layers(pass)), std::back_inserter(predictions));
    cache.advance(pass.length);
  }
  return predictions;
}

Chain::Outcome Chain::train(const Example& example, const Variables& variables,
                            const Options& options) {
  Pass pass = begin(example, variables);
  pass.keeps_state = true;
  std::vector<std::uint64_t> keys;
  for (std::int64_t sample = 0; options.dropout_key != 0 && sample < pass.samples; ++sample) {
    keys.push_back(mix(options.dropout_key, sample));
  }
  pass.random_keys = keys;
  Outcome outcome;
  std::vector<Rows> sums;
  for (std::size_t index = 0; index < variables.size(); ++index) {
    float* sum = upload_floats(Reals(variables[index].size(), gradient_start));
    sums.push_back(Rows::dense(sum, 1, std::ssize(variables[index])));
    outcome.gradients.emplace_back(variables[index].size());
    bindings_[index].is_trained =
        !options.frozen.contains(index) &&
        (index + 1 == variables.size() || !model_.parameters()[index].is_base);
    bindings_[index].gradient = bindings_[index].is_trained ? sum : nullptr;
  }
  // The engine's part.
  pass.add_rows = [&](ParameterId table, const Rows& rows) {
    const Reals values = download(rows);
    for (std::int64_t index = 0; index < std::ssize(values); ++index) {
      const std::int64_t row = example.token_ids[index / rows.columns];
      outcome.gradients[table].at(row * rows.columns + index % rows.columns) += values[index];
    }
    return Status();
  };

  outcome.answer = forward(pass);
  const Rows input_gradient = backward(pass, example, options, outcome.answer);
  compute([&] {
    for (std::size_t index = 0; index < sums.size(); ++index) {
      const Reals sum = download(sums[index]);
      for (std::size_t element = 0; element < sum.size(); ++element) {
        outcome.gradients[index][element] += sum[element] - gradient_start;
      }
    }
    if (input_gradient.data != nullptr) {
      outcome.gradients.back() = download(input_gradient);
    }
    return Status();
  });
  return outcome;
}

}  // namespace headrace::testing
