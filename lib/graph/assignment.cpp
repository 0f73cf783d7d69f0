#include "graph/assignment.hpp"

namespace headrace {

Result<std::unique_ptr<Assignment>> Assignment::make(Blueprint blueprint, int rank) {
  std::vector<ChunkRoutes> chunks = TRY(route_tensors(blueprint.graph, blueprint.plan.partition));
  return std::make_unique<Assignment>(std::move(blueprint), std::move(chunks), rank);
}

Assignment::Assignment(Blueprint blueprint, std::vector<ChunkRoutes> chunks, int rank)
    : blueprint_(std::move(blueprint)),
      chunks_(std::move(chunks)),
      mesh_({{"stage", settings().stages}, {"replica", settings().replicas}}, rank,
            blueprint_.ranks),
      stages_(*mesh_.axis("stage").value()),
      replicas_(*mesh_.axis("replica").value()) {}

void Assignment::follow(Assignment&& next) {
  next.blueprint_.graph = std::move(blueprint_.graph);
  blueprint_ = std::move(next.blueprint_);
  chunks_ = std::move(next.chunks_);
}

}  // namespace headrace
