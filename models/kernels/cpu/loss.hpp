#pragma once

#include "models/kernels/cpu/host_pass.hpp"

namespace headrace::models::cpu {

// Kernels says what these do.
LossSum loss_forward(Loss loss, const HostPass& pass, ConstMatrix predictions, Matrix saved);

void loss_backward(Loss loss, const HostPass& pass, Matrix predictions, ConstMatrix saved,
                   float factor, const OnTile& done);

}  // namespace headrace::models::cpu
