#pragma once

#include "models/kernels/cpu/host_pass.hpp"

namespace headrace::models::cpu {

// Kernels says what these do.
Status attention_forward(const HostPass& pass, const AttentionArguments& attention, Matrix output,
                         const OnTile& done);

Status attention_backward(const HostPass& pass, const AttentionArguments& attention,
                          ConstMatrix output_gradient, const AttentionParts& gradients);

Status attend_to_cache(const HostPass& pass, const AttentionArguments& attention, Matrix output);

}  // namespace headrace::models::cpu
