// How a host reads and writes a whole parameter between runs, wherever its elements are kept.
#pragma once

#include "mesh/agreement.hpp"
#include "state/store.hpp"

namespace headrace {

// Copies a parameter into `destination` on rank `root`. Collective.
Task<Refusal> read_parameter(const Assignment& assignment, Connections& connections,
                             ParameterStore& store, Device& device, std::string_view name, int root,
                             Result<Tensor> destination);

// Collective over the stage's replicas. `values` matters only on the first.
Task<Refusal> write_parameter(const Assignment& assignment, Connections& connections,
                              ParameterStore& store, std::string_view name, Result<Tensor> values);

}  // namespace headrace
