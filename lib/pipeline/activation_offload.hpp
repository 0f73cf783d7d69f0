// Moves what a forward leaves for its backward to the host's memory, and back. Both functions only
// start the copies.
#pragma once

#include "device/device_context.hpp"
#include "pipeline/micro_batch_tensors.hpp"

namespace headrace {

// After these layers' forwards: their stashes, and those of their inputs that no later layer reads.
Status offload_activations(const DeviceContext& compute, MicroBatchTensors& tensors,
                           MicroBatchTensors::Range layers);

// Before their backwards: their stashes and inputs. Their outputs have come for later layers.
Status restore_activations(const DeviceContext& compute, MicroBatchTensors& tensors,
                           MicroBatchTensors::Range layers);

}  // namespace headrace
