// How a host reads and writes a parameter between runs, wherever its elements are kept.
#pragma once

#include <optional>

#include "mesh/agreement.hpp"
#include "state/store.hpp"

namespace headrace {

// Some of a parameter's elements, in row-major order.
struct ElementRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

// Copies a parameter, or a part of it as a vector, into `destination` on rank `root`. Collective.
Task<Refusal> read_parameter(const Assignment& assignment, Connections& connections,
                             ParameterStore& store, Device& device, std::string_view name,
                             std::optional<ElementRange> part, int root,
                             Result<Tensor> destination);

// Collective over the stage's replicas. `values` matters only on the first.
Task<Refusal> write_parameter(const Assignment& assignment, Connections& connections,
                              ParameterStore& store, std::string_view name, Result<Tensor> values);

}  // namespace headrace
