#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "gradient/store.hpp"

namespace headrace {

// The weights that a rank updates, in f32, and the state that SGD or Adam keeps for them. A
// narrower parameter gets master weights, so that updates too small for its dtype still add up.
class Optimizer {
 public:
  struct Shard {
    Segment segment;
    Tensor weights;  // The parameter's own memory if that is f32.
    std::map<std::string, Tensor, std::less<>> state;
  };

  // The parameters' memory must be final by now.
  static Result<Optimizer> make(const OptimizerSettings& settings,
                                std::span<const Parameter> parameters,
                                std::span<const Segment> segments, Device& device);

  [[nodiscard]] std::span<const Shard> shards() const { return shards_; }

  // For a host's optimizer: a number for each of a shard's elements, zeros at first.
  Result<const Tensor*> state(std::size_t shard, std::string_view name);

  // Applies update number `update`, counted from 1, to the parameters and any master weights. Those
  // that are `unused` miss it: they neither decay nor move, and Adam does not count it for them.
  Status update(GradientStore& gradients, const std::vector<bool>& unused, GradientScale scale,
                double rate, std::int64_t update);

  // For checkpoints: an i64 for each parameter, in the CPU's memory.
  [[nodiscard]] Tensor missed_updates(int parameter);

  // Between the parameters and their master weights.
  void load_masters();
  void store_masters();

  // After the host has written to parameters. A weight that it has left as it was keeps its master,
  // or a host that clips a few weights in every step would lose all the small updates.
  Status reload_masters();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  Optimizer(const OptimizerSettings& settings, std::span<const Parameter> parameters,
            Device& device)
      : settings_(settings),
        parameters_(parameters),
        device_(&device),
        missed_updates_(parameters.size()) {}

  [[nodiscard]] Tensor values_of(const Segment& segment) const;
  [[nodiscard]] bool has_master(const Segment& segment) const;

  OptimizerSettings settings_;
  std::span<const Parameter> parameters_;
  Device* device_;
  std::vector<Shard> shards_;
  std::vector<std::int64_t> missed_updates_;
  std::size_t bytes_ = 0;
};

}  // namespace headrace
