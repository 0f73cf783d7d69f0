// What the pool of paged weights and gradients comes to hold. It keeps blocks of exact sizes, so it
// has of each size the most that were ever lent at once, up to its margin.
#pragma once

#include "schedule/footprint.hpp"

namespace headrace {

// In bytes.
struct PagingPool {
  double weights = 0;    // If it lent only these.
  double gradients = 0;  // Likewise.
  double both = 0;
  double one_gradient = 0;  // If it lent only one layer's gradients at a time.
};

[[nodiscard]] PagingPool paging_pool_of(const MemoryModel& model,
                                        std::span<const LayerSpan> chunks);

}  // namespace headrace
