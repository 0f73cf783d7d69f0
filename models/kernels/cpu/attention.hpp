#pragma once

#include "models/kernels/cpu/host_pass.hpp"

namespace headrace::models::cpu {

// Kernels says what these do.
Status attention_forward(const HostPass& pass, const AttentionArguments& attention, Matrix output,
                         const OnTile& done);

Status attention_backward(const HostPass& pass, const AttentionArguments& attention,
                          ConstMatrix output_gradient, Matrix input_gradient, const OnTile& done);

}  // namespace headrace::models::cpu
