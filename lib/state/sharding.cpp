#include "state/sharding.hpp"

namespace headrace {

Sharding::Sharding(std::span<const Parameter> parameters, const Members& replicas,
                   const Settings& settings)
    : parameters_(parameters),
      replicas_(replicas),
      zero_stage_(replicas.size() > 1 ? settings.zero_stage : 0),
      deals_whole_(zero_stage_ >= 1 && settings.deals_whole),
      bucket_elements_(settings.bucket_elements),
      is_dealt_(parameters.size()) {
  find_segments();
}

void Sharding::deal(const std::vector<bool>& wanted) {
  std::vector<bool> is_new(wanted.size());
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    is_new[index] = wanted[index] && !is_dealt_[index];
    is_dealt_[index] = wanted[index] || is_dealt_[index];
  }
  const std::vector<Segment> fresh = whole_segments(is_new);
  std::vector<int> owners;
  if (deals_whole_) {
    owners = choose_owners(parameters_.size(), fresh, replicas_.size(), dealt_);
  }
  plan_buckets(parameters_, fresh, replicas_.size(), owners, bucket_elements_, dealt_);
  find_segments();
}

std::vector<Segment> Sharding::whole_segments(const std::vector<bool>& chosen) const {
  std::vector<Segment> segments;
  for (int index = 0; index < std::ssize(parameters_); ++index) {
    const std::int64_t elements = parameters_[index].values.layout.elements();
    if (chosen[index] && elements > 0) {
      segments.push_back({index, 0, elements});
    }
  }
  return segments;
}

void Sharding::find_segments() {
  const auto is_frozen = [this](const Segment& each) { return parameters_[each.parameter].frozen; };
  buckets_ = dealt_;
  for (Bucket& bucket : buckets_) {
    for (std::vector<Segment>& shard : bucket.shards) {
      std::erase_if(shard, is_frozen);
    }
  }
  std::erase_if(buckets_, [](const Bucket& bucket) {
    return std::ranges::all_of(bucket.shards, &std::vector<Segment>::empty);
  });
  summed_ = segments_of(buckets_, replicas_.own);

  counted_ = segments_of(dealt_, replicas_.own);
  updated_ = shards_optimizer_state() ? counted_ : whole_segments(is_dealt_);
  if (replicas_.own == 0) {
    std::vector<bool> is_left = is_dealt_;
    is_left.flip();
    std::ranges::copy(whole_segments(is_left), std::back_inserter(counted_));
  }
  std::erase_if(counted_, [this](const Segment& segment) {
    return parameters_[segment.parameter].holders.own != 0;
  });
}

}  // namespace headrace
