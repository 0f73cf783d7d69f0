#pragma once

#include "mesh/connections.hpp"
#include "state/gradients.hpp"

namespace headrace {

// Leaves the sum over all uses of a tied weight, in the model's order, in its total on every
// holder. The holders must sum their tied weights in the same order.
Task<> sum_tied_uses(const DeviceContext& compute, Connections& connections, Gradients& gradients,
                     const Parameter& parameter, int index);

}  // namespace headrace
