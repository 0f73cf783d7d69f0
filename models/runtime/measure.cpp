#include "models/runtime/measure.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "base/hash.hpp"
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

// One layer with made-up parameters and a made-up micro-batch.
class Trial {
 public:
  Trial(const Description& model, std::size_t index, MicroBatchSize size, Backend& backend)
      : model_(model),
        backend_(backend),
        run_(static_cast<std::int64_t>(index)),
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
                      scale * weight_half_.seconds(), activation_bytes(whole.tokens())};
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

  [[nodiscard]] std::int64_t activation_bytes(std::int64_t tokens) const {
    if (spec_.has_blocked_loss()) {
      return 0;
    }
    const bool has_output = !spec_.loss;
    std::int64_t bytes = layer_.stash_size(tokens, has_output);
    if (has_output) {
      bytes += dense_bytes(tokens * spec_.output_width(), layer_.output_dtype());
    }
    if (spec_.splits_backward() && !is_first_) {
      bytes += layer_.weight_stash_size(tokens);
    }
    return bytes;
  }

  Status make_parameters() {
    for (const spec::ParameterUse& use : spec_.parameters) {
      const Layout& layout = model_.parameters()[use.id].layout;
      const std::byte* values = TRY(filled(dense_bytes(layout.elements(), layout.dtype())));
      std::byte* gradient =
          TRY(filled(use.is_base ? 0 : dense_bytes(layout.elements(), DType::f32)));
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
      pass_.token_ids = TRY(indices_below(embedding->vocabulary));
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
  constexpr std::int64_t most_tokens = std::numeric_limits<std::int32_t>::max();
  if (size.samples < 1 || size.length < 1 || size.samples > most_tokens / size.length) {
    return fail(Code::argument, "{} rows of {} positions are not between 1 and {} tokens",
                size.samples, size.length, most_tokens);
  }
  if (model.positions() > 0 && size.length > model.positions()) {
    return fail(Code::argument, "a row has {} tokens, but the model has only {} positions",
                size.length, model.positions());
  }
  return {};
}

}  // namespace

Result<std::vector<LayerCosts>> measure_layers(const Description& model, MicroBatchSize size,
                                               Backend& backend, int threads) {
  TRY(check_size(model, size));
  std::map<Signature, LayerCosts> known;
  std::vector<LayerCosts> costs;
  for (std::size_t index = 0; index < model.layers().size(); ++index) {
    const spec::Layer& layer = model.layers()[index];
    const auto [entry, is_new] = known.try_emplace(signature_of(layer, index == 0));
    if (is_new) {
      const std::int64_t tokens = tokens_to_time(layer, size.length, backend, threads);
      Trial trial(model, index, sample_of(size, layer, tokens), backend);
      entry->second = TRY(trial.measure(size).within(layer.name));
    }
    costs.push_back(entry->second);
  }
  return costs;
}

}  // namespace headrace::models
