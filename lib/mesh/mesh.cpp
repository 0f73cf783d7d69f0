#include "mesh/mesh.hpp"

#include <algorithm>

namespace headrace {
namespace {

// The `count` ranks, `stride` apart, that `rank` is among.
Members line_through(int rank, int stride, int count) {
  Members members{.own = rank / stride % count};
  for (int index = 0; index < count; ++index) {
    members.ranks.push_back(rank + (index - members.own) * stride);
  }
  return members;
}

}  // namespace

Mesh::Mesh(std::initializer_list<Extent> extents, int rank) {
  int stride = 1;
  for (const Extent& extent : extents) {
    stride *= extent.size;
  }
  everyone_ = line_through(rank, 1, stride);
  for (const Extent& extent : extents) {
    stride /= extent.size;
    axes_.push_back({std::string(extent.name), stride, line_through(rank, stride, extent.size)});
  }
}

Result<const Mesh::Axis*> Mesh::axis(std::string_view name) const {
  if (const auto found = std::ranges::find(axes_, name, &Axis::name); found != axes_.end()) {
    return &*found;
  }
  std::string known;
  for (const Axis& axis : axes_) {
    known += fmt::format("{}\"{}\"", known.empty() ? "" : " and ", axis.name);
  }
  return fail(Code::argument, "there is no axis \"{}\", only {}", name, known);
}

}  // namespace headrace
