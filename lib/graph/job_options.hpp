#pragma once

#include "graph/blueprint.hpp"
#include "graph/room.hpp"

namespace headrace {

// About what CUDA takes from a GPU for each process.
inline constexpr double gpu_context_bytes = 512 << 20;

// What a rank needs whatever its layers.
struct BaseBytes {
  double cpu = 0;
  double gpu = 0;
};

[[nodiscard]] BaseBytes base_bytes(const Settings& settings, const ProgramMemory& program);

// All that decides a job's plan. A copy can be changed, to ask what would happen then. It must not
// outlive the graph.
struct JobOptions {
  [[nodiscard]] static JobOptions of(const JobDescription& job, Estimates estimates, Room room);

  [[nodiscard]] FitRequest request(Room::Reach reach) const;

  const Graph* graph = nullptr;
  Settings settings;
  Estimates estimates;
  Room room;
  bool has_schedule = false;  // Whether the config gives these keys, or they have their defaults.
  bool has_interval = false;
  bool wants_background_saves = true;
};

}  // namespace headrace
