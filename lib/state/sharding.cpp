#include "state/sharding.hpp"

namespace headrace {

Sharding::Sharding(std::span<const Parameter> parameters, const Members& replicas,
                   const Settings& settings)
    : zero_stage_(replicas.size() > 1 ? settings.zero_stage : 0),
      buckets_(plan_buckets(parameters, replicas.size(), settings.bucket_elements)),
      summed_(segments_of(buckets_, replicas.own)),
      updated_(shards_optimizer_state() ? summed_ : whole_segments(parameters)),
      counted_(summed_) {
  // Frozen parameters are in no bucket.
  for (int index = 0; replicas.own == 0 && index < std::ssize(parameters); ++index) {
    if (parameters[index].frozen) {
      counted_.push_back({index, 0, parameters[index].values.layout.elements()});
    }
  }
  std::erase_if(counted_, [&](const Segment& segment) {
    return parameters[segment.parameter].holders.own != 0;
  });
}

}  // namespace headrace
