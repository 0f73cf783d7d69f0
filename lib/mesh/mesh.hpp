#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "mesh/group.hpp"

namespace headrace {

// All ranks as a grid with named axes, seen from one of them.
class Mesh {
 public:
  struct Extent {
    std::string_view name;
    int size = 1;
  };

  struct Axis {
    std::string name;
    int stride = 1;   // Between the ranks of neighbours.
    Members members;  // The ranks that differ from this one along the axis alone.

    [[nodiscard]] int size() const { return members.size(); }
    [[nodiscard]] int index_of(int rank) const { return rank / stride % size(); }

    // The rank that is like `rank`, but at `index` along the axis.
    [[nodiscard]] int move(int rank, int index) const {
      return rank + (index - index_of(rank)) * stride;
    }
  };

  // Neighbours along the last axis have consecutive ranks.
  Mesh(std::initializer_list<Extent> extents, int rank);

  [[nodiscard]] int rank() const { return everyone_.own; }
  [[nodiscard]] const Members& everyone() const { return everyone_; }
  Result<const Axis*> axis(std::string_view name) const;

 private:
  Members everyone_;
  std::vector<Axis> axes_;
};

}  // namespace headrace
