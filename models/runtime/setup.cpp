#include "models/runtime/setup.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "capi/entry/guard.hpp"
#include "models/graph/quantization.hpp"
#include "models/hugging_face/first_values.hpp"
#include "models/runtime/inputs.hpp"
#include "tensor/buffer_pool.hpp"
#include "tensor/host_memory.hpp"

namespace headrace::models {
namespace {

using capi::adopt;

// `fill` writes the values to CPU memory.
template <typename Fill>
Status load_in_place(const spec::Parameter& parameter, headrace_engine* engine, Backend& backend,
                     const Fill& fill) {
  DLTensor view;
  TRY(adopt(headrace_engine_parameter(engine, parameter.name.c_str(), &view)));
  TRY(check_view(parameter, view));
  const std::size_t bytes = parameter.layout.bytes();
  if (backend.is_host()) {
    return fill(Buffer::borrow(view.data, bytes));
  }
  const Buffer values = TRY(HostMemory().allocate(bytes));
  TRY(fill(values));
  return backend.copy(view.data, values.data(), bytes);
}

// Only the first replica reads it. If that fails, it still calls, so that the others need not wait.
template <typename Fill>
Status load_paged(const spec::Parameter& parameter, headrace_engine* engine, const Fill& fill) {
  const Layout& layout = parameter.layout;
  Buffer values;
  DLTensor view;
  const DLTensor* given = nullptr;
  const auto read = [&]() -> Status {
    values = TRY(HostMemory().allocate(layout.bytes()));
    TRY(fill(values));
    headrace_tensor_wrap(values.data(), static_cast<headrace_dtype>(layout.dtype()),
                         dimensions_of(layout), layout.shape().data(), &view);
    given = &view;
    return {};
  };
  const Status own = headrace_engine_axis_index(engine, "replica") == 0 ? read() : Status();
  const Status set = adopt(headrace_engine_set_parameter(engine, parameter.name.c_str(), given));
  return own.ok() ? set : own;
}

// To four digits, since mathematics libraries may differ in the last.
std::string slowest_frequency(const spec::Rotary& rotary) {
  return fmt::format("{:.4g}", rotary.frequencies.back());
}

// Lists one field of all the operations of a kind, without repeats. Checkpoints keep the text, so
// its name and its form must not change.
template <typename Kind, typename Field>
Status set_attribute(const Description& model, const char* name, const Field& field,
                     headrace_graph* graph) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Field, const Kind&>>> values;
  for (const spec::Layer& layer : model.layers()) {
    for (const spec::Node& node : layer.nodes) {
      if (const Kind* kind = std::get_if<Kind>(&node.operation)) {
        values.push_back(std::invoke(field, *kind));
      }
    }
  }
  if (values.empty()) {
    return {};
  }
  values.erase(std::unique(values.begin(), values.end()), values.end());
  const std::string text = fmt::format("{}", fmt::join(values, ", "));
  return adopt(headrace_graph_set_attribute(graph, name, text.c_str()));
}

}  // namespace

Status describe_graph(const Description& model, headrace_graph* graph) {
  TRY(adopt(headrace_graph_allow(graph, HEADRACE_ALLOW_PARAMETER_PAGING |
                                            HEADRACE_ALLOW_ACTIVATION_OFFLOAD |
                                            HEADRACE_ALLOW_RECOMPUTATION | HEADRACE_ALLOW_MOVES)));
  TRY(set_attribute<spec::Attention>(model, "attention heads", &spec::Attention::heads, graph));
  TRY(set_attribute<spec::Attention>(model, "attention scale", &spec::Attention::scale, graph));
  TRY(set_attribute<spec::LayerNorm>(model, "layer norm epsilon", &spec::LayerNorm::epsilon,
                                     graph));
  TRY(set_attribute<spec::Attention>(model, "attention window", &spec::Attention::window, graph));
  TRY(set_attribute<spec::RmsNorm>(model, "RMS norm epsilon", &spec::RmsNorm::epsilon, graph));
  TRY(set_attribute<spec::Rotary>(model, "rotary scale", &spec::Rotary::scale, graph));
  TRY(set_attribute<spec::Rotary>(model, "slowest rotary frequency", slowest_frequency, graph));
  TRY(set_attribute<spec::Scale>(model, "LoRA's alpha over its rank", &spec::Scale::factor, graph));
  const std::optional<Quantization> format = quantization_of(model);
  TRY(adopt(
      headrace_graph_set_attribute(graph, "quantization", format ? name_of(*format) : "none")));
  // The rows' length is not known yet, and is often well under the positions.
  const std::int64_t length =
      model.positions() == 0 ? 128 : std::min<std::int64_t>(model.positions(), 256);
  for (const spec::Layer& layer : model.layers()) {
    std::int32_t index = 0;
    TRY(adopt(
        headrace_graph_add_layer(graph, layer.name.c_str(), layer.estimate_cost(length), &index)));
    if (layer.splits_backward()) {
      TRY(adopt(headrace_graph_split_backward(graph, index)));
    }
    if (layer.loss) {
      TRY(adopt(headrace_graph_add_input(graph, index, targets_name)));
    }
    if (layer.has_blocked_loss()) {
      TRY(adopt(headrace_graph_add_input(graph, index, labelled_name)));
    }
    if (layer.needs_samples()) {
      TRY(adopt(headrace_graph_add_input(graph, index, offsets_name)));
    }
    for (const spec::ParameterUse& use : layer.parameters) {
      const spec::Parameter& parameter = model.parameters()[use.id];
      const std::uint32_t flags = (use.is_sparse ? HEADRACE_PARAMETER_SPARSE : 0) |
                                  (use.is_base ? HEADRACE_PARAMETER_BASE : 0);
      TRY(adopt(headrace_graph_add_parameter(graph, index, parameter.name.c_str(),
                                             static_cast<headrace_dtype>(parameter.layout.dtype()),
                                             dimensions_of(parameter.layout),
                                             parameter.layout.shape().data(), flags)));
    }
  }
  return {};
}

Status check_is_graph_of(const Description& model, const headrace_graph* graph) {
  const std::int32_t count = headrace_graph_layer_count(graph);
  if (count < 0) {
    return fail(Code::argument, "the pointer given as a headrace_graph is not one");
  }
  if (count != std::ssize(model.layers())) {
    return fail(Code::argument, "the graph has {} layers, but the model has {}", count,
                model.layers().size());
  }
  for (std::int32_t index = 0; index < count; ++index) {
    const char* name = headrace_graph_layer_name(graph, index);
    if (name != model.layers()[index].name) {
      return fail(Code::argument, "the graph's layer {} is `{}`, but the model's is `{}`", index,
                  name, model.layers()[index].name);
    }
  }
  return {};
}

Status set_layer_memory(std::span<const LayerBytes> bytes, headrace_graph* graph) {
  for (std::int32_t index = 0; index < std::ssize(bytes); ++index) {
    const LayerBytes& own = bytes[index];
    const auto pooled = [](std::int64_t size) {
      return size == 0 ? 0 : static_cast<std::int64_t>(BufferPool::size_class(size));
    };
    TRY(adopt(headrace_graph_set_layer_memory(graph, index, pooled(own.stash), pooled(own.output),
                                              pooled(own.weight_stash), own.scratch)));
    TRY(adopt(headrace_graph_set_layer_copy_bytes(graph, index, own.weight_copies)));
  }
  return {};
}

Status set_layer_costs(std::span<const LayerCosts> costs, std::span<const LayerBytes> bytes,
                       headrace_graph* graph) {
  for (std::int32_t index = 0; index < std::ssize(costs); ++index) {
    const LayerCosts& cost = costs[index];
    TRY(adopt(headrace_graph_set_layer_costs(
        graph, index, cost.forward_seconds, cost.backward_input_seconds,
        cost.backward_weight_seconds, bytes[index].activations())));
  }
  return {};
}

Status load_parameters(const Model& model, headrace_engine* engine, Backend& backend,
                       std::uint64_t seed, int threads, Filling filling) {
  const std::span<const spec::Layer> layers = model.description.layers();
  const auto count = static_cast<std::int32_t>(layers.size());
  if (headrace_engine_layer_stage(engine, count - 1) < 0 ||
      headrace_engine_layer_stage(engine, count) >= 0) {
    return fail(Code::argument,
                "the engine was not made from this model's graph, which has {} layers", count);
  }
  ThreadPool pool(threads);
  std::vector<bool> is_loaded(model.description.parameters().size());
  for (std::int32_t layer = 0; layer < count; ++layer) {
    for (const spec::ParameterUse& use : layers[layer].parameters) {
      const bool is_wanted =
          filling == Filling::all || use.is_base == (filling == Filling::base_weights);
      if (!is_wanted || headrace_engine_owns_layer(engine, layer) == 0 || is_loaded[use.id]) {
        continue;
      }
      const spec::Parameter& parameter = model.description.parameters()[use.id];
      const auto fill = [&](const Buffer& values) {
        return make_first_values(model, use.id, seed, values.as<std::byte>(), pool);
      };
      TRY(headrace_engine_pages_parameters(engine) != 0
              ? load_paged(parameter, engine, fill)
              : load_in_place(parameter, engine, backend, fill));
      is_loaded[use.id] = true;
    }
  }
  return {};
}

}  // namespace headrace::models
