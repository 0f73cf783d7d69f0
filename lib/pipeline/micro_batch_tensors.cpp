#include "pipeline/micro_batch_tensors.hpp"

#include <algorithm>
#include <limits>

namespace headrace {

Status MicroBatchTensors::load_activations(Bundle bundle) {
  micro_batch = bundle.micro_batch;
  loss_terms = std::move(bundle.loss_terms);
  for (Bundle::Entry& entry : bundle.entries) {
    if (entry.port >= routes.incoming.size() ||
        (entry.differentiable && !is_floating(entry.tensor.layout.dtype()))) {
      return fail(Code::peer, "chunk {} received a tensor that it has no use for", routes.chunk);
    }
    Value& value = values[routes.incoming[entry.port].tensor];
    value.tensor = std::move(entry.tensor);
    value.differentiable = entry.differentiable;
  }
  return {};
}

Bundle MicroBatchTensors::pack_activations() {
  Bundle bundle{.micro_batch = micro_batch, .loss_terms = std::move(loss_terms)};
  for (std::uint32_t port = 0; port < routes.outgoing.size(); ++port) {
    const Value& value = values[routes.outgoing[port].tensor];
    if (value.tensor) {
      bundle.entries.push_back({port, *value.tensor, value.differentiable});
    }
  }
  return bundle;
}

Status MicroBatchTensors::load_gradients(Bundle bundle) {
  loss_factor = bundle.loss_factor;
  for (Bundle::Entry& entry : bundle.entries) {
    Value* value =
        entry.port < routes.outgoing.size() ? &values[routes.outgoing[entry.port].tensor] : nullptr;
    if (value == nullptr || !value->differentiable ||
        value->tensor->layout != entry.tensor.layout) {
      return fail(Code::peer, "chunk {} received a gradient for no tensor that it sent",
                  routes.chunk);
    }
    value->gradient = std::move(entry.tensor);
  }
  return {};
}

Bundle MicroBatchTensors::pack_gradients() {
  Bundle bundle{.micro_batch = micro_batch, .loss_factor = loss_factor};
  for (std::uint32_t port = 0; port < routes.incoming.size(); ++port) {
    if (std::optional<Tensor>& gradient = values[routes.incoming[port].tensor].gradient) {
      bundle.entries.push_back({port, std::move(*gradient)});
    }
  }
  return bundle;
}

void MicroBatchTensors::forget_interior(Range layers) {
  forget_unless_read_after(layers, routes.layers[layers.end - 1].layer);
}

void MicroBatchTensors::forget(Range layers) {
  forget_unless_read_after(layers, std::numeric_limits<int>::max());
}

void MicroBatchTensors::forget_unless_read_after(Range layers, int last_layer) {
  for (std::size_t position = layers.begin; position < layers.end; ++position) {
    stashes[position].clear();
    for (const Port& port : routes.layers[position].outputs) {
      if (port.last_reader <= last_layer) {
        values[port.tensor].tensor.reset();
      }
    }
  }
}

void MicroBatchTensors::clear() {
  std::ranges::fill(values, Value());
  std::ranges::fill(stashes, Stashes());
  loss_terms.clear();
}

}  // namespace headrace
