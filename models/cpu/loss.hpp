#pragma once

#include "models/cpu/operation.hpp"

namespace headrace::models::cpu {

// Backend says what these do.
LossSum loss_forward(spec::Loss loss, const HostPass& pass, ConstMatrix predictions, Matrix saved);

void loss_backward(spec::Loss loss, const HostPass& pass, Matrix predictions, ConstMatrix saved,
                   float factor, const OnTile& done);

}  // namespace headrace::models::cpu
