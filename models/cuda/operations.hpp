#pragma once

#include "models/cuda/workspace.hpp"

namespace headrace::models::gpu {

std::unique_ptr<Operation> make_operation(Workspace& workspace, const spec::Kind& kind,
                                          std::uint64_t stream);
std::unique_ptr<Operation> make_attention(Workspace& workspace, const spec::Attention& attention,
                                          std::uint64_t stream);

}  // namespace headrace::models::gpu
