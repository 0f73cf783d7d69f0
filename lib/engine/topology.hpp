#pragma once

#include <optional>
#include <string_view>

#include "collective/group.hpp"

namespace headrace {

// A rank's place in the grid of stages and replicas, and the groups that it belongs to.
struct Topology {
  Topology(int stage_count, int replica_count, int rank)
      : everyone(every(1, 0, stage_count * replica_count, rank)),
        pipeline(every(replica_count, rank % replica_count, stage_count, rank / replica_count)),
        replicas(every(1, rank - rank % replica_count, replica_count, rank % replica_count)) {}

  [[nodiscard]] int stage() const { return pipeline.own; }
  [[nodiscard]] int replica() const { return replicas.own; }
  [[nodiscard]] int rank_of(int stage, int replica) const {
    return stage * replicas.size() + replica;
  }

  // One dimension of the grid.
  struct Axis {
    int size = 1;
    int stride = 1;  // Between the ranks of neighbours.

    [[nodiscard]] int index_of(int rank) const { return rank / stride % size; }
    [[nodiscard]] int move(int rank, int index) const {
      return rank + (index - index_of(rank)) * stride;
    }
  };

  [[nodiscard]] std::optional<Axis> axis(std::string_view name) const {
    if (name == "stage") {
      return Axis{.size = pipeline.size(), .stride = replicas.size()};
    }
    if (name == "replica") {
      return Axis{.size = replicas.size()};
    }
    return std::nullopt;
  }

  // The ranks that differ from this one along an axis alone; null if there is no such axis.
  [[nodiscard]] const Members* members_along(std::string_view axis) const {
    if (axis == "stage") {
      return &pipeline;
    }
    return axis == "replica" ? &replicas : nullptr;
  }

  Members everyone;
  Members pipeline;  // This replica's stages.
  Members replicas;  // This stage's replicas.

 private:
  static Members every(int step, int first, int count, int own) {
    Members members{.own = own};
    for (int index = 0; index < count; ++index) {
      members.ranks.push_back(first + index * step);
    }
    return members;
  }
};

}  // namespace headrace
