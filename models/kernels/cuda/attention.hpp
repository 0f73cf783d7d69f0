// Causal attention: by the fused kernels where they serve, and otherwise in blocks.
#pragma once

#include "models/kernels/cuda/workspace.hpp"

namespace headrace::models::gpu {

// Kernels says what these do.
Status attention_forward(Workspace& workspace, const Pass& pass,
                         const AttentionArguments& attention, const Rows& output);

Status attention_backward(Workspace& workspace, const Pass& pass,
                          const AttentionArguments& attention, const Rows& result,
                          const Rows& output_gradient, const AttentionParts& gradients);

Status attend_to_cache(Workspace& workspace, const AttentionArguments& attention,
                       const Rows& output);

}  // namespace headrace::models::gpu
