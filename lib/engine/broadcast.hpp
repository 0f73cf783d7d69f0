#pragma once

#include "mesh/agreement.hpp"
#include "mesh/connections.hpp"
#include "mesh/mesh.hpp"

namespace headrace {

// Overwrites a tensor of the host's with that of the rank at index `root` along an axis.
Task<Refusal> broadcast_along(const Mesh& mesh, Connections& connections, std::string_view axis,
                              int root, Result<Tensor> tensor);

}  // namespace headrace
