#include "state/sharding.hpp"

#include "base/sizes.hpp"

namespace headrace {
namespace {

// Some replicas must get one block more than others, which moves around from weight to weight.
Segment even_shard(const Parameter& parameter, int replica, int replicas) {
  const Segment& whole = parameter.held;
  const std::int64_t blocks = divide_rounding_up(whole.length, norm_block);
  const auto start_of = [&](std::int64_t share) {
    return std::min(blocks * share / replicas * norm_block, whole.length);
  };
  const std::int64_t share = (replica + parameter.weight) % replicas;
  return {whole.parameter, start_of(share), start_of(share + 1) - start_of(share)};
}

// A tied weight's owner cannot depend on what else its holders have.
std::vector<int> owners_of_whole(std::span<const Parameter> parameters, int replicas) {
  std::vector<Segment> untied;
  std::vector<Bucket> tied(1, {.shards = std::vector<std::vector<Segment>>(replicas)});
  for (const Parameter& parameter : parameters) {
    (parameter.is_tied() ? tied[0].shards[parameter.weight % replicas] : untied)
        .push_back(parameter.held);
  }
  std::vector<int> owners = choose_owners(parameters.size(), untied, replicas, tied);
  for (const Parameter& parameter : parameters) {
    if (parameter.is_tied()) {
      owners[parameter.held.parameter] = parameter.weight % replicas;
    }
  }
  return owners;
}

}  // namespace

void choose_held_elements(std::span<Parameter> parameters, const Members& replicas,
                          const Settings& settings) {
  for (int index = 0; index < std::ssize(parameters); ++index) {
    parameters[index].held = {index, 0, parameters[index].values.layout.elements()};
  }
  if (!settings.shards_parameters()) {
    return;
  }
  const std::vector<int> owners =
      settings.deals_whole ? owners_of_whole(parameters, replicas.size()) : std::vector<int>();
  for (Parameter& parameter : parameters) {
    const int index = parameter.held.parameter;
    for (int replica = 0; replica < replicas.size(); ++replica) {
      if (owners.empty()) {
        parameter.shards.push_back(even_shard(parameter, replica, replicas.size()));
      } else {
        parameter.shards.push_back(owners[index] == replica ? parameter.held : Segment{index});
      }
    }
    parameter.held = parameter.shards[replicas.own];
  }
}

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
  if (!shards_parameters()) {
    const std::vector<Segment> fresh = held_segments(is_new);
    std::vector<int> owners;
    if (deals_whole_) {
      owners = choose_owners(parameters_.size(), fresh, replicas_.size(), dealt_);
    }
    plan_buckets(parameters_, fresh, replicas_.size(), owners, bucket_elements_, dealt_);
  }
  find_segments();
}

std::vector<Segment> Sharding::held_segments(const std::vector<bool>& chosen) const {
  std::vector<Segment> segments;
  for (int index = 0; index < std::ssize(parameters_); ++index) {
    if (chosen[index] && parameters_[index].held.length > 0) {
      segments.push_back(parameters_[index].held);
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

  counted_ = shards_parameters() ? held_segments(is_dealt_) : segments_of(dealt_, replicas_.own);
  updated_ = shards_optimizer_state() ? counted_ : held_segments(is_dealt_);
  if (replicas_.own == 0 || shards_parameters()) {
    std::vector<bool> is_left = is_dealt_;
    is_left.flip();
    std::ranges::copy(held_segments(is_left), std::back_inserter(counted_));
  }
  std::erase_if(counted_, [this](const Segment& segment) {
    return parameters_[segment.parameter].holders.own != 0;
  });
}

}  // namespace headrace
