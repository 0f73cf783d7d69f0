// Causal attention of any dtype and size, by cuBLAS. A block of queries at a time, of all heads at
// once, meets the keys from its window's start to its own end, so that no other tile is computed.
// Scores live only in scratch memory, a block at a time: the backward computes them again, and
// memory is linear in the length.
#pragma once

#include "models/kernels/cuda/workspace.hpp"

namespace headrace::models::gpu {

Status attend_in_blocks(Workspace& workspace, const AttentionJob& job, const Rows& output);
Status attend_backward_in_blocks(Workspace& workspace, const AttentionJob& job,
                                 const Rows& output_gradient, const Parts& gradients);

}  // namespace headrace::models::gpu
