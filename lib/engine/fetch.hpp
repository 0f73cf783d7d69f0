#pragma once

#include "mesh/agreement.hpp"
#include "state/store.hpp"

namespace headrace {

// Copies a parameter from its first holder to rank `root`, which alone needs a destination.
Task<Refusal> fetch(const Assignment& assignment, Connections& connections, ParameterStore& store,
                    Device& device, std::string_view name, int root, Result<Tensor> destination);

}  // namespace headrace
