#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/permutation.hpp"
#include "base/sizes.hpp"

namespace headrace::job {

// The rows of one step or evaluation. They are cut into micro-batches, the last of which may be
// short, and these go to the replicas in turn. So they are the same under any layout.
struct Deal {
  std::int64_t first = 0;  // As a place in the epoch's order.
  std::int64_t rows = 0;
  std::int64_t micro_batch_rows = 1;
  int replicas = 1;
  std::optional<Permutation> order;

  [[nodiscard]] std::int64_t micro_batches() const {
    return divide_rounding_up(rows, micro_batch_rows);
  }

  [[nodiscard]] std::int64_t micro_batches_of(int replica) const {
    return (micro_batches() + replicas - 1 - replica) / replicas;
  }

  [[nodiscard]] std::vector<std::int64_t> rows_of(int replica, std::int64_t micro_batch) const {
    const std::int64_t begin = ((micro_batch * replicas) + replica) * micro_batch_rows;
    std::vector<std::int64_t> indices(std::min(micro_batch_rows, rows - begin));
    for (std::int64_t place = first + begin; std::int64_t& index : indices) {
      index = order ? (*order)(place) : place;
      ++place;
    }
    return indices;
  }
};

}  // namespace headrace::job
