// A store's tensors in a checkpoint: under what names, which rank saves what, and how they return.
#pragma once

#include <vector>

#include "checkpoint/reader.hpp"
#include "state/store.hpp"

namespace headrace {

// This rank's share. Between them, the ranks have each element once.
Result<std::vector<Slice>> parameters_to_save(ParameterStore& store);

// Where this rank is to put a checkpoint's tensors. Fails if it is not of this model and optimizer.
Result<std::vector<Slice>> parameters_to_load(ParameterStore& store, const Assignment& assignment,
                                              checkpoint::Reader& reader, bool weights_only);

// Loads those slices.
Status restore_parameters(ParameterStore& store, checkpoint::Reader& reader,
                          std::span<const Slice> slices, Device& device);

}  // namespace headrace
