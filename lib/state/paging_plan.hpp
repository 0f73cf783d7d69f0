#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "config/settings.hpp"

namespace headrace {

// Decides which layers' weights are live, that is whole on the device or on their way there, as a
// run goes through its work items. It sees only the order of the items, so all replicas decide
// alike.
class PagingPlan {
 public:
  // `layers` has each item's layer, and `sizes` each layer's elements. Weights are asked for up to
  // `lead` items ahead.
  PagingPlan(std::vector<int> layers, std::vector<std::int64_t> sizes, int lead,
             const Settings& settings);

  [[nodiscard]] bool is_live(int layer) const { return next_uses_.contains(layer); }

  // Makes an item's layer live, at the cost of those that are needed last. While an earlier item is
  // at work, it does so only if that stays within the limit.
  void admit(std::size_t item, bool is_due);

  // An item is done. Its layer stays live if it is needed again soon enough.
  void finish(std::size_t item);

 private:
  static constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

  void drop(int layer);

  std::vector<int> layers_;
  std::vector<std::int64_t> sizes_;
  std::size_t lead_;
  std::optional<std::int64_t> limit_;
  std::optional<std::int64_t> longest_distance_;
  std::vector<std::size_t> repeats_;       // By item: the next with the same layer.
  std::vector<std::int64_t> used_before_;  // By item: the elements of all earlier items.
  std::map<int, std::size_t> next_uses_;   // By live layer.
  std::int64_t live_elements_ = 0;
};

}  // namespace headrace
