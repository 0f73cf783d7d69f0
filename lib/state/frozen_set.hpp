#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"
#include "wire/manifest.hpp"

namespace headrace {

// Which of the whole model's parameters are frozen: as the graph and the config say, unless the
// host has chosen otherwise since. Indices are those of the graph's weights.
class FrozenSet {
 public:
  // The graph must outlive it.
  FrozenSet(const Graph& graph, std::vector<bool> configured)
      : graph_(&graph), configured_(std::move(configured)), chosen_(configured_.size()) {}

  [[nodiscard]] bool has(int weight) const { return chosen_[weight].value_or(configured_[weight]); }
  Result<bool> has(std::string_view name) const;

  // Whether the parameter may have been trained, though it is frozen now.
  [[nodiscard]] bool was_changed(int weight) const { return chosen_[weight].has_value(); }

  // `pattern` is a parameter's name, or else a shell wildcard.
  Status set(const std::string& pattern, bool is_frozen);

  // Adds what ranks must have set alike.
  void write_to(Terms& terms) const;

  void write_to(Controls& controls) const;
  [[nodiscard]] FrozenSet restored(const Controls& controls) const;

 private:
  Result<std::vector<int>> find_all(const std::string& pattern) const;

  const Graph* graph_;
  std::vector<bool> configured_;
  std::vector<std::optional<bool>> chosen_;
};

}  // namespace headrace
