#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "device/device.hpp"
#include "state/parameter.hpp"

namespace headrace {

// PyTorch's names. Checkpoints store them, so a host's optimizer can take over from a built-in one.
inline constexpr const char* velocity_name = "momentum_buffer";
inline constexpr const char* first_moment_name = "exp_avg";
inline constexpr const char* second_moment_name = "exp_avg_sq";

// The weights that a rank updates, in f32, and the state that SGD or Adam keeps for them. A
// narrower parameter gets master weights, so that updates too small for its dtype still add up.
class OptimizerState {
 public:
  struct Shard {
    Segment segment;
    Tensor weights;  // The parameter's own memory if that is f32.
    std::map<std::string, Tensor, std::less<>> state;
  };

  // The parameters' memory must be final by now.
  static Result<OptimizerState> make(const OptimizerSettings& settings,
                                     std::span<const Parameter> parameters,
                                     std::span<const Segment> segments, Device& device);

  [[nodiscard]] std::span<const Shard> shards() const { return shards_; }

  // For a host's optimizer: a number for each of a shard's elements, zeros at first.
  Result<const Tensor*> state(std::size_t shard, std::string_view name);

  // The updates that did not use a parameter, which Adam does not count for it.
  [[nodiscard]] std::int64_t& missed_updates(int parameter) { return missed_updates_[parameter]; }
  [[nodiscard]] Tensor missed_updates_tensor(int parameter);

  // Where a segment's weights are masters, these are the narrower values that they stand for.
  [[nodiscard]] bool has_master(const Segment& segment) const;
  [[nodiscard]] Tensor values_of(const Segment& segment) const;

  // Between the parameters and their master weights.
  void load_masters();
  void store_masters();

  // After the host has written to parameters. A weight that it has left as it was keeps its master,
  // or a host that clips a few weights in every step would lose all the small updates.
  Status reload_masters();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  OptimizerState(std::span<const Parameter> parameters, Device& device)
      : parameters_(parameters), device_(&device), missed_updates_(parameters.size()) {}

  std::span<const Parameter> parameters_;
  Device* device_;
  std::vector<Shard> shards_;
  std::vector<std::int64_t> missed_updates_;
  std::size_t bytes_ = 0;
};

}  // namespace headrace
