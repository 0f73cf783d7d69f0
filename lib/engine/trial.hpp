#pragma once

#include <array>
#include <vector>

#include "pipeline/layer_work.hpp"

namespace headrace {

// The times of a host's layers in one run, for the planner.
class Trial {
 public:
  explicit Trial(const Graph& graph) : graph_(graph), layers_(graph.layers().size()) {}

  void begin_item(Deadline::Clock::time_point now) { item_began_ = now; }
  void end_item(const LayerWork& item, Deadline::Clock::time_point now);

  // Gives all ranks every layer's medians, from the one replica that is their source. Collective.
  Task<LayerCosts> share(const Group& everyone, bool is_source) const;

 private:
  // The seconds of the forward and of the backward's two halves, and the bytes held.
  using Samples = std::array<std::vector<double>, 4>;

  const Graph& graph_;
  std::vector<Samples> layers_;
  Deadline::Clock::time_point item_began_;
};

}  // namespace headrace
