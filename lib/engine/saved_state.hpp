// Which of a rank's state goes into a checkpoint, under what names, and how it comes back.
#pragma once

#include <vector>

#include "checkpoint/reader.hpp"
#include "engine/stage.hpp"

namespace headrace {

// This rank's share of the tensors to save, less the host's buffers. Between them, the ranks have
// each element once.
[[nodiscard]] std::vector<Slice> slices_to_save(Stage& stage);

// All but the pieces and the blob.
[[nodiscard]] Manifest manifest_of(const Stage& stage);

// Where this rank is to put a checkpoint's tensors. Fails if it is not of this model and optimizer.
Result<std::vector<Slice>> slices_to_load(Stage& stage, const checkpoint::Reader& reader,
                                          bool weights_only);

// Loads those slices, and everything else.
Status restore(Stage& stage, checkpoint::Reader& reader, std::span<const Slice> slices,
               bool weights_only);

}  // namespace headrace
