#include "engine/trial.hpp"

#include "base/median.hpp"

namespace headrace {
namespace {

enum Figure : std::uint8_t { forward_time, input_half_time, weight_half_time, bytes_held };

std::string figure_name(std::size_t layer, std::size_t figure) {
  return fmt::format("{}/{}", layer, figure);
}

}  // namespace

void Trial::end_item(const LayerWork& item, Deadline::Clock::time_point now) {
  Samples& samples = layers_[item.layer()];
  const double seconds = Seconds(now - item_began_).count();
  if (item.kind() == WorkKind::backward_weight) {
    samples[weight_half_time].push_back(seconds);
  } else if (item.kind() != WorkKind::forward) {
    samples[input_half_time].push_back(seconds);
  } else {
    samples[forward_time].push_back(seconds);
    samples[bytes_held].push_back(static_cast<double>(item.held_bytes()));
  }
}

Task<LayerCosts> Trial::share(const Group& everyone, bool is_source) const {
  NamedSums own;
  for (std::size_t layer = 0; is_source && layer < layers_.size(); ++layer) {
    for (std::size_t figure = 0; figure < layers_[layer].size(); ++figure) {
      if (!layers_[layer][figure].empty()) {
        // The lower of two, since a first call may have compiled the layer.
        own[figure_name(layer, figure)] += median_of(layers_[layer][figure], std::greater());
      }
    }
  }
  const NamedSums all = co_await everyone.all_reduce(std::move(own));
  LayerCosts costs;
  for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
    const auto read = [&](Figure figure) { return value_of(all, figure_name(layer, figure)); };
    const Graph::MeasuredCosts measured{read(forward_time), read(input_half_time),
                                        read(weight_half_time),
                                        static_cast<std::int64_t>(read(bytes_held))};
    costs.emplace_back(graph_.layers()[layer].name, measured);
  }
  co_return std::move(costs);
}

}  // namespace headrace
