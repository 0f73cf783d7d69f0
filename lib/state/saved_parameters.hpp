// A store's tensors in a checkpoint: under what names, which rank saves what, and how they return.
#pragma once

#include <vector>

#include "checkpoint/reader.hpp"
#include "state/store.hpp"

namespace headrace {

// This rank's share. Between them, the ranks have each element once.
Result<std::vector<Slice>> parameters_to_save(ParameterStore& store);

// Loading takes these in order.

Status check_is_of_model(ParameterStore& store, const Graph& graph, checkpoint::Reader& reader,
                         bool weights_only);

// Makes the optimizer state that the checkpoint is to fill. All replicas must call it, or none.
Status prepare_to_load(ParameterStore& store, const Assignment& assignment,
                       const checkpoint::Reader& reader);

// Where this rank is to put the checkpoint's tensors. Fails if it lacks one.
Result<std::vector<Slice>> parameters_to_load(ParameterStore& store, const Assignment& assignment,
                                              const checkpoint::Reader& reader, bool weights_only);

// Loads those slices.
Status restore_parameters(ParameterStore& store, checkpoint::Reader& reader,
                          std::span<const Slice> slices, Device& device);

// Unless only the weights are loaded.
void restore_frozen(ParameterStore& store, const Assignment& assignment, const Manifest& manifest);

}  // namespace headrace
