#include "pipeline/activation_offload.hpp"

namespace headrace {
namespace {

Status move_to_host(const DeviceContext& compute, Tensor& tensor) {
  Tensor on_host = TRY(Tensor::allocate(compute.offloader->host_pool(), tensor.layout));
  TRY(compute.offloader->write(StoredTensor(on_host, Residence::host), tensor.buffer));
  tensor = std::move(on_host);
  return {};
}

Status move_to_device(const DeviceContext& compute, Tensor& tensor) {
  tensor = TRY(compute.offloader->fetch(StoredTensor(tensor, Residence::host), *compute.pool));
  return {};
}

}  // namespace

Status offload_activations(const DeviceContext& compute, MicroBatchTensors& tensors,
                           MicroBatchTensors::Range layers) {
  const int last_layer = tensors.routes.layers[layers.end - 1].layer;
  for (std::size_t position = layers.begin; position < layers.end; ++position) {
    for (NamedTensor& stash : tensors.stashes[position]) {
      TRY(move_to_host(compute, stash.tensor));
    }
    tensors.has_offloaded_stashes[position] = true;
    for (const Port& port : tensors.routes.layers[position].inputs) {
      MicroBatchTensors::Value& value = tensors.values[port.tensor];
      if (value.tensor && port.last_reader <= last_layer && !value.is_offloaded) {
        TRY(move_to_host(compute, *value.tensor));
        value.is_offloaded = true;
      }
    }
  }
  return {};
}

Status restore_activations(const DeviceContext& compute, MicroBatchTensors& tensors,
                           MicroBatchTensors::Range layers) {
  for (std::size_t position = layers.begin; position < layers.end; ++position) {
    if (tensors.has_offloaded_stashes[position]) {
      for (NamedTensor& stash : tensors.stashes[position]) {
        TRY(move_to_device(compute, stash.tensor));
      }
      tensors.has_offloaded_stashes[position] = false;
    }
    for (const Port& port : tensors.routes.layers[position].inputs) {
      MicroBatchTensors::Value& value = tensors.values[port.tensor];
      if (std::exchange(value.is_offloaded, false)) {
        TRY(move_to_device(compute, *value.tensor));
      }
    }
  }
  return {};
}

}  // namespace headrace
