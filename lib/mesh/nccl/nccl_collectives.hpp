#pragma once

#include <memory>

#include "device/cuda/context.hpp"
#include "mesh/collectives.hpp"

namespace headrace::nccl {

// Collectives on the context's reduction stream. No two members of a group may share a GPU. NCCL
// can deadlock with another library that moves data between GPUs, so say whether the transport
// does.
[[nodiscard]] std::unique_ptr<Collectives> make_collectives(std::shared_ptr<cuda::Context> context,
                                                            bool transport_joins_gpus);

}  // namespace headrace::nccl
