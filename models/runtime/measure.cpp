#include "models/runtime/measure.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "base/hash.hpp"
#include "base/sizes.hpp"
#include "models/graph/blocked_loss.hpp"

namespace headrace::models {
namespace {

// The shortest of several timings: noise only ever adds, and so does warming up.
class ShortestTime {
 public:
  Status time(Backend& backend, std::int64_t run, const Backend::Body& body) {
    const double taken = TRY(backend.time(run, body));
    shortest_ = std::min(shortest_.value_or(taken), taken);
    spent_ += taken;
    return {};
  }

  [[nodiscard]] double seconds() const { return shortest_.value_or(0); }
  [[nodiscard]] double spent() const { return spent_; }

 private:
  std::optional<double> shortest_;
  double spent_ = 0;
};

// Small values of both signs. The halves of each word are equal, so it also reads as two bf16.
std::vector<std::uint32_t> make_filling() {
  constexpr std::size_t period = 1021;
  constexpr std::size_t repeats = 64;
  std::vector<std::uint32_t> words(period * repeats);
  for (std::size_t index = 0; index < words.size(); ++index) {
    const float value = static_cast<float>(static_cast<std::int16_t>(mix(0, index % period)));
    words[index] = (std::bit_cast<std::uint32_t>(value * 0x1p-19F) >> 16U) * 0x10001U;
  }
  return words;
}

// All that a layer's costs depend on, which leaves out its names and most of its constants.
using Signature = std::vector<std::int64_t>;

Signature signature_of(const spec::Layer& layer, bool is_first) {
  Signature signature{is_first, layer.input_width,
                      layer.loss ? static_cast<std::int64_t>(*layer.loss) : -1};
  for (const spec::Node& node : layer.nodes) {
    const Traits traits = node.traits();
    signature.push_back(static_cast<std::int64_t>(node.operation.index()));
    signature.push_back(node.width);
    signature.insert(signature.end(), node.inputs.begin(), node.inputs.end());
    signature.insert(signature.end(), traits.settings.begin(), traits.settings.end());
  }
  return signature;
}

// Beyond a few hundred tokens a thread, or some thousands on a GPU, time grows in proportion to
// them, so timing more would only make the user wait.
std::int64_t tokens_to_time(const spec::Layer& layer, std::int64_t length, const Backend& backend,
                            int threads) {
  constexpr double operations_a_thread = 1e10;
  constexpr double least_tokens = 256;
  constexpr std::int64_t most_tokens = 1 << 14;
  if (!backend.is_host()) {
    return most_tokens;
  }
  const double affordable = operations_a_thread * threads / layer.estimate_cost(length);
  return static_cast<std::int64_t>(std::clamp(affordable, least_tokens, double{most_tokens}));
}

// The part of a micro-batch on which to time a layer.
MicroBatchSize sample_of(MicroBatchSize whole, const spec::Layer& layer, std::int64_t tokens) {
  const bool needs_whole_rows = std::ranges::any_of(
      layer.nodes, [](const spec::Node& node) { return node.traits().cost.per_position > 0; });
  const std::int64_t length = needs_whole_rows ? whole.length : std::min(whole.length, tokens);
  return {std::clamp<std::int64_t>(tokens / length, 1, whole.samples), length};
}

// An embedding takes as long with a part of its table, which may be the model's largest weight.
constexpr std::int64_t most_table_rows = 4096;

std::int64_t elements_to_time(const Description& model, const spec::Layer& layer, ParameterId id) {
  const Layout& layout = model.parameters()[id].layout;
  const auto* embedding = layer.find<spec::Embedding>();
  return embedding != nullptr && embedding->table == id
             ? std::min(embedding->vocabulary, most_table_rows) * layout.shape().back()
             : layout.elements();
}

// One layer with made-up parameters and a made-up micro-batch.
class Trial {
 public:
  Trial(const Description& model, std::size_t index, MicroBatchSize size, Backend& backend,
        std::int64_t run)
      : model_(model),
        backend_(backend),
        run_(run),
        spec_(model.layers()[index]),
        is_first_(index == 0),
        layer_(model, index, backend),
        bindings_(model.parameters().size()),
        pass_{.parameters = bindings_,
              .samples = size.samples,
              .length = size.length,
              .keeps_state = true} {}

  Result<LayerCosts> measure(MicroBatchSize whole) {
    constexpr int fewest_rounds = 2;
    constexpr int most_rounds = 8;
    constexpr double patience_seconds = 0.15;
    TRY(make_parameters());
    TRY(make_micro_batch());
    for (int round = 0; round < most_rounds; ++round) {
      const double spent = forward_.spent() + input_half_.spent() + weight_half_.spent();
      if (round >= fewest_rounds && spent > patience_seconds) {
        break;
      }
      TRY(run_round());
    }
    const double share = spec_.has_blocked_loss() ? whole.labelled_share : 1;
    const double scale =
        share * static_cast<double>(whole.tokens()) / static_cast<double>(pass_.tokens());
    return LayerCosts{scale * forward_.seconds(), scale * input_half_.seconds(),
                      scale * weight_half_.seconds()};
  }

 private:
  Status forward() {
    TRY(layer_.forward(pass_, tensors_));
    if (spec_.loss) {
      TRY(layer_.loss(pass_, tensors_));
    }
    return {};
  }

  // All of its work is in its backward.
  Status run_blocked_round() {
    BlockedLoss loss(layer_, backend_, BlockedLoss::usual_block(spec_.output_width(), backend_));
    return input_half_.time(backend_, run_, [&]() -> Status {
      TRY(loss.compute(pass_, tensors_.input, labelled_, &gradients_));
      return {};
    });
  }

  Status run_round() {
    if (spec_.has_blocked_loss()) {
      return run_blocked_round();
    }
    TRY(forward_.time(backend_, run_, [&] { return forward(); }));
    if (is_first_ && std::ranges::all_of(spec_.parameters, &spec::ParameterUse::is_base)) {
      return {};
    }
    const auto whole_backward = [&] { return layer_.backward(pass_, tensors_, gradients_); };
    if (!spec_.splits_backward()) {
      return input_half_.time(backend_, run_, whole_backward);
    }
    if (is_first_) {
      return weight_half_.time(backend_, run_, whole_backward);
    }
    TRY(input_half_.time(backend_, run_,
                         [&] { return layer_.backward_input(pass_, tensors_, gradients_); }));
    return weight_half_.time(backend_, run_,
                             [&] { return layer_.backward_weights(pass_, tensors_, gradients_); });
  }

  Status make_parameters() {
    for (const spec::ParameterUse& use : spec_.parameters) {
      const Layout& layout = model_.parameters()[use.id].layout;
      const std::int64_t elements = elements_to_time(model_, spec_, use.id);
      const std::byte* values = TRY(filled(dense_bytes(elements, layout.dtype())));
      std::byte* gradient = TRY(filled(use.is_base ? 0 : dense_bytes(elements, DType::f32)));
      bindings_[use.id] = {.values = values,
                           .dtype = layout.dtype(),
                           .is_trained = !use.is_base,
                           .gradient = reinterpret_cast<float*>(gradient)};
    }
    return {};
  }

  Status make_micro_batch() {
    const std::int64_t tokens = pass_.tokens();
    random_keys_.assign(pass_.samples, 1);
    pass_.random_keys = random_keys_;
    // On a GPU it is the engine that adds an embedding's rows.
    pass_.add_rows = [](ParameterId /*table*/, const Rows& /*rows*/) { return Status(); };
    if (const auto* embedding = spec_.find<spec::Embedding>()) {
      pass_.token_ids = TRY(indices_below(std::min(embedding->vocabulary, most_table_rows)));
    } else {
      tensors_.input = TRY(filled_rows(spec_.input_width, layer_.input_dtype()));
    }
    if (!is_first_) {
      gradients_.input = TRY(filled_rows(spec_.input_width, layer_.input_dtype()));
    }
    if (!spec_.loss) {
      tensors_.output = TRY(filled_rows(spec_.output_width(), layer_.output_dtype()));
      gradients_.output = TRY(filled_rows(spec_.output_width(), layer_.output_dtype()));
    } else if (spec_.loss == Loss::cross_entropy) {
      pass_.target_classes = TRY(indices_below(spec_.output_width()));
    } else {
      pass_.target_values = TRY(filled_rows(spec_.output_width(), DType::f32));
    }
    if (spec_.has_blocked_loss()) {
      std::vector<std::int64_t> places(tokens);
      std::iota(places.begin(), places.end(), 0);
      const auto bytes = std::as_bytes(std::span(places));
      labelled_ = {{TRY(repeated(bytes, bytes.size()))}, tokens};
      return {};
    }
    tensors_.stash = TRY(filled(layer_.stash_size(tokens, !spec_.loss)));
    gradients_.weight_stash = TRY(filled(layer_.weight_stash_size(tokens)));
    return {};
  }

  static std::int64_t dense_bytes(std::int64_t elements, DType dtype) {
    return elements * static_cast<std::int64_t>(size_of(dtype));
  }

  // Memory that holds `pattern` over and over.
  Result<std::byte*> repeated(std::span<const std::byte> pattern, std::size_t size) {
    if (size == 0) {
      return nullptr;
    }
    Buffer buffer = TRY(backend_.allocate(size));
    std::byte* data = memory_.emplace_back(std::move(buffer)).data();
    for (std::size_t first = 0; first < size; first += pattern.size()) {
      TRY(backend_.copy(data + first, pattern.data(), std::min(pattern.size(), size - first)));
    }
    return data;
  }

  Result<Indices> indices_below(std::int64_t limit) {
    std::vector<std::uint64_t> indices(pass_.tokens());
    for (std::size_t token = 0; token < indices.size(); ++token) {
      indices[token] = mix(0, token) % static_cast<std::uint64_t>(limit);
    }
    const auto bytes = std::as_bytes(std::span(indices));
    return Indices{TRY(repeated(bytes, bytes.size()))};
  }

  // Untouched memory would be one shared page, which no cache misses.
  Result<std::byte*> filled(std::int64_t bytes) {
    return repeated(std::as_bytes(std::span(filling_)), static_cast<std::size_t>(bytes));
  }

  Result<Rows> filled_rows(std::int64_t columns, DType dtype) {
    const std::byte* values = TRY(filled(dense_bytes(pass_.tokens() * columns, dtype)));
    return Rows::dense(values, pass_.tokens(), columns, dtype);
  }

  const Description& model_;
  Backend& backend_;
  std::int64_t run_;  // Each trial has its own parameters.
  const spec::Layer& spec_;
  bool is_first_;  // Its input wants no gradient.
  Layer layer_;

  std::vector<std::uint32_t> filling_ = make_filling();
  std::vector<Buffer> memory_;
  std::vector<Binding> bindings_;
  std::vector<std::uint64_t> random_keys_;
  Pass pass_;
  Layer::Tensors tensors_;
  Layer::Gradients gradients_;
  LabelledTokens labelled_;

  ShortestTime forward_;
  ShortestTime input_half_;
  ShortestTime weight_half_;
};

Status check_size(const Description& model, MicroBatchSize size) {
  TRY(size.check());
  if (model.positions() > 0 && size.length > model.positions()) {
    return fail(Code::argument, "a row has {} tokens, but the model has only {} positions",
                size.length, model.positions());
  }
  return {};
}

// Of the weights and their gradients.
std::int64_t bytes_to_time(const Description& model, const spec::Layer& layer) {
  std::int64_t bytes = 0;
  for (const spec::ParameterUse& use : layer.parameters) {
    const DType dtype = model.parameters()[use.id].layout.dtype();
    bytes += elements_to_time(model, layer, use.id) *
             static_cast<std::int64_t>(size_of(dtype) + (use.is_base ? 0 : sizeof(float)));
  }
  return bytes;
}

// In floating-point operations.
double work_of(const spec::Layer& layer, MicroBatchSize size) {
  const double share = layer.has_blocked_loss() ? size.labelled_share : 1;
  return share * static_cast<double>(size.tokens()) * layer.estimate_cost(size.length);
}

// Null if the layer has no product.
const spec::Node* largest_product(const spec::Layer& layer) {
  const auto elements = [&](const spec::Node& node) {
    return std::holds_alternative<spec::Linear>(node.operation)
               ? layer.width_of(node.inputs[0]) * node.width
               : 0;
  };
  const spec::Node& largest = *std::ranges::max_element(layer.nodes, {}, elements);
  return elements(largest) > 0 ? &largest : nullptr;
}

// A model whose second layer is a product of another's, with so few outputs that it is small.
Result<Description> slice_of(const Description& model, const spec::Layer& layer,
                             const spec::Node& product) {
  constexpr std::int64_t slice_elements = 1 << 22;
  constexpr std::int64_t whole_columns = 128;
  const std::int64_t inputs = layer.width_of(product.inputs[0]);
  const std::int64_t outputs =
      std::min(product.width, round_up(divide_rounding_up(slice_elements, inputs), whole_columns));
  spec::Layer slice{.name = layer.name,
                    .input_width = inputs,
                    .nodes = {{product.operation, {layer_input}, outputs}}};
  std::vector<spec::Parameter> parameters(model.parameters().begin(), model.parameters().end());
  for (const ParameterId id : product.traits().parameters) {
    slice.parameters.push_back(*std::ranges::find(layer.parameters, id, &spec::ParameterUse::id));
    Layout& layout = parameters[id].layout;
    const std::array elements{divide_rounding_up(layout.elements() * outputs, product.width)};
    layout = TRY(Layout::make(layout.dtype(), elements));
  }
  return model.rewritten({slice, slice}, std::move(parameters));
}

// A layer's costs, if its forward and its backward's halves would take these times.
LayerCosts as_split_by(const spec::Layer& layer, LayerCosts costs) {
  if (layer.has_blocked_loss()) {
    costs.backward_input_seconds += std::exchange(costs.forward_seconds, 0);
  }
  if (!layer.splits_backward()) {
    costs.backward_input_seconds += std::exchange(costs.backward_weight_seconds, 0);
  }
  return costs;
}

class LayerTimer {
 public:
  LayerTimer(const Description& model, MicroBatchSize size, Backend& backend, int threads,
             std::int64_t room)
      : model_(model), size_(size), backend_(backend), threads_(threads), room_(room) {}

  Result<LayerCosts> costs_of(std::size_t index) {
    const spec::Layer& layer = model_.layers()[index];
    const spec::Node* product = largest_product(layer);
    if (product == nullptr || is_affordable(layer)) {
      return time(model_, index);
    }
    const Description slice = TRY(slice_of(model_, layer, *product));
    const LayerCosts timed = TRY(time(slice, 1));
    const double ratio = work_of(layer, size_) / work_of(slice.layers()[1], size_);
    return as_split_by(layer, {ratio * timed.forward_seconds, ratio * timed.backward_input_seconds,
                               ratio * timed.backward_weight_seconds});
  }

 private:
  [[nodiscard]] MicroBatchSize sample_for(const spec::Layer& layer) const {
    return sample_of(size_, layer, tokens_to_time(layer, size_.length, backend_, threads_));
  }

  [[nodiscard]] bool is_affordable(const spec::Layer& layer) const {
    constexpr double most_operations_a_thread = 1e11;
    constexpr std::int64_t bytes_of_a_slice = 32 << 20;
    return bytes_to_time(model_, layer) <= std::max(room_, bytes_of_a_slice) &&
           (!backend_.is_host() ||
            work_of(layer, sample_for(layer)) <= most_operations_a_thread * threads_);
  }

  Result<LayerCosts> time(const Description& model, std::size_t index) {
    return Trial(model, index, sample_for(model.layers()[index]), backend_, trials_++)
        .measure(size_);
  }

  const Description& model_;
  MicroBatchSize size_;
  Backend& backend_;
  int threads_;
  std::int64_t room_;
  std::int64_t trials_ = 0;
};

}  // namespace

Result<std::vector<LayerCosts>> measure_layers(const Description& model, MicroBatchSize size,
                                               Backend& backend, int threads, std::int64_t room) {
  TRY(check_size(model, size));
  LayerTimer timer(model, size, backend, threads, room);
  std::map<Signature, LayerCosts> known;
  std::vector<LayerCosts> costs;
  for (std::size_t index = 0; index < model.layers().size(); ++index) {
    const spec::Layer& layer = model.layers()[index];
    const auto [entry, is_new] = known.try_emplace(signature_of(layer, index == 0));
    if (is_new) {
      entry->second = TRY(timer.costs_of(index).within(layer.name));
    }
    costs.push_back(entry->second);
  }
  return costs;
}

std::int64_t room_for_timing(const Description& model, std::int64_t ranks) {
  std::int64_t bytes = 0;
  for (const spec::Layer& layer : model.layers()) {
    bytes += bytes_to_time(model, layer);
  }
  return std::min(bytes / ranks, most_timing_bytes);
}

Result<std::vector<LayerCosts>> estimate_layers(const Description& model, MicroBatchSize size,
                                                double speed) {
  TRY(check_size(model, size));
  std::vector<LayerCosts> costs;
  for (const spec::Layer& layer : model.layers()) {
    // A product is as much work in each of its passes, and a frozen one has no weight half.
    const spec::Node* product = largest_product(layer);
    const bool has_weight_half = product != nullptr && layer.may_train(product->traits());
    const double pass = work_of(layer, size) / speed / (has_weight_half ? 3 : 2);
    costs.push_back(as_split_by(layer, {pass, pass, has_weight_half ? pass : 0}));
  }
  return costs;
}

}  // namespace headrace::models
