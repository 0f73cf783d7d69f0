#pragma once

#include <vector>

#include "graph/blueprint.hpp"
#include "graph/routing.hpp"
#include "mesh/mesh.hpp"

namespace headrace {

// What this rank is to do in a job. Only a move changes it, and never its place in the mesh.
class Assignment {
 public:
  static Result<std::unique_ptr<Assignment>> make(Blueprint blueprint, int rank);

  Assignment(Blueprint blueprint, std::vector<ChunkRoutes> chunks, int rank);
  Assignment(const Assignment&) = delete;
  Assignment& operator=(const Assignment&) = delete;

  // Takes over another plan for the same job. It keeps its graph, whose shapes hosts have borrowed.
  void follow(Assignment&& next);

  [[nodiscard]] const Blueprint& blueprint() const { return blueprint_; }
  [[nodiscard]] const Graph& graph() const { return blueprint_.graph; }
  [[nodiscard]] const Settings& settings() const { return blueprint_.settings; }
  [[nodiscard]] const Placement& placement() const { return blueprint_.plan.strategy.placement; }
  [[nodiscard]] const ChunkRoutes& routes_of(int chunk) const { return chunks_[chunk]; }

  [[nodiscard]] const Mesh& mesh() const { return mesh_; }
  [[nodiscard]] const Members& everyone() const { return mesh_.everyone(); }
  [[nodiscard]] const Members& stages() const { return stages_.members; }      // Of this replica.
  [[nodiscard]] const Members& replicas() const { return replicas_.members; }  // Of this stage.
  [[nodiscard]] int stage() const { return stages().own; }
  [[nodiscard]] int replica() const { return replicas().own; }

  // In this replica, and in replica 0.
  [[nodiscard]] int rank_of_layer(int layer) const {
    return stages().ranks[blueprint_.stage_of_layer[layer]];
  }
  [[nodiscard]] int first_rank_of_layer(int layer) const {
    return replicas_.move(rank_of_layer(layer), 0);
  }

  // The first stage has layer 0, and the last stage the last layer.
  [[nodiscard]] int last_stage() const { return placement().stage_of_chunk.back(); }
  [[nodiscard]] bool is_first_stage() const { return stage() == placement().stage_of_chunk[0]; }
  [[nodiscard]] bool is_last_stage() const { return stage() == last_stage(); }

 private:
  Blueprint blueprint_;
  std::vector<ChunkRoutes> chunks_;
  Mesh mesh_;
  const Mesh::Axis& stages_;
  const Mesh::Axis& replicas_;
};

}  // namespace headrace
