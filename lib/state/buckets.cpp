#include "state/buckets.hpp"

#include <functional>
#include <tuple>

#include "base/sizes.hpp"

namespace headrace {
namespace {

std::int64_t blocks_in(const Segment& segment) {
  return divide_rounding_up(segment.length, norm_block);
}

// Takes up to `blocks` blocks off the front of `rest`.
Segment take_blocks(Segment& rest, std::int64_t blocks) {
  const Segment front{rest.parameter, rest.offset, std::min(rest.length, blocks * norm_block)};
  rest.offset += front.length;
  rest.length -= front.length;
  return front;
}

// Deals equal numbers of blocks to the replicas. Some must get one more than others; `turn` moves
// that around from bucket to bucket.
Bucket deal(std::span<const Segment> segments, int replicas, std::size_t turn) {
  std::int64_t total = 0;
  for (const Segment& segment : segments) {
    total += blocks_in(segment);
  }
  Bucket bucket{.shards = std::vector<std::vector<Segment>>(replicas)};
  std::int64_t dealt = 0;
  for (Segment rest : segments) {
    while (rest.length > 0) {
      const std::int64_t share = dealt * replicas / total;
      const std::int64_t share_end =
          divide_rounding_up<std::int64_t>((share + 1) * total, replicas);
      const Segment piece = take_blocks(rest, share_end - dealt);
      bucket.shards[(share + turn) % replicas].push_back(piece);
      dealt += blocks_in(piece);
    }
  }
  return bucket;
}

Bucket give_to_owners(std::span<const Segment> segments, int replicas,
                      std::span<const int> owners) {
  Bucket bucket{.shards = std::vector<std::vector<Segment>>(replicas)};
  for (const Segment& segment : segments) {
    bucket.shards[owners[segment.parameter]].push_back(segment);
  }
  return bucket;
}

}  // namespace

std::vector<int> choose_owners(std::size_t parameters, std::vector<Segment> segments, int replicas,
                               std::span<const Bucket> buckets) {
  std::vector<std::int64_t> loads(replicas);
  for (int replica = 0; replica < replicas; ++replica) {
    for (const Segment& segment : segments_of(buckets, replica)) {
      loads[replica] += segment.length;
    }
  }
  // The largest go first, so that the small ones fill the gaps.
  std::ranges::stable_sort(segments, std::greater(), &Segment::length);
  std::vector<int> owners(parameters);
  for (const Segment& segment : segments) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += segment.length;
    owners[segment.parameter] = static_cast<int>(lightest - loads.begin());
  }
  return owners;
}

void plan_buckets(std::span<const Parameter> parameters, std::vector<Segment> segments,
                  int replicas, std::span<const int> owners, std::int64_t bucket_elements,
                  std::vector<Bucket>& buckets) {
  // Tied weights come late, since they wait for the first layer that uses them, wherever it is.
  const auto kind_of = [&](const Segment& segment) {
    const Parameter& parameter = parameters[segment.parameter];
    return std::pair(parameter.is_sparse(), parameter.is_tied());
  };
  std::ranges::stable_sort(segments, {}, [&](const Segment& segment) {
    return std::pair(kind_of(segment), -parameters[segment.parameter].uses.front().layer);
  });

  const std::int64_t capacity = divide_rounding_up(bucket_elements, norm_block);
  std::vector<Segment> open;
  std::int64_t room = capacity;
  const auto close = [&] {
    Bucket& bucket = buckets.emplace_back(owners.empty() ? deal(open, replicas, buckets.size())
                                                         : give_to_owners(open, replicas, owners));
    std::tie(bucket.sparse, bucket.tied) = kind_of(open.front());
    open.clear();
    room = capacity;
  };
  for (Segment rest : segments) {
    while (rest.length > 0) {
      const bool full = room == 0 || open.size() == Message::max_payloads;
      if (!open.empty() && (full || kind_of(open.front()) != kind_of(rest))) {
        close();
      }
      open.push_back(take_blocks(rest, room));
      room -= blocks_in(open.back());
    }
  }
  if (!open.empty()) {
    close();
  }
}

std::vector<Segment> segments_of(std::span<const Bucket> buckets, int replica) {
  std::vector<Segment> segments;
  for (const Bucket& bucket : buckets) {
    const std::vector<Segment>& shard = bucket.shards[replica];
    segments.insert(segments.end(), shard.begin(), shard.end());
  }
  std::ranges::sort(segments, {}, [](const Segment& segment) {
    return std::pair(segment.parameter, segment.offset);
  });

  std::vector<Segment> joined;
  for (const Segment& segment : segments) {
    const bool continues = !joined.empty() && joined.back().parameter == segment.parameter &&
                           joined.back().offset + joined.back().length == segment.offset;
    if (continues) {
      joined.back().length += segment.length;
    } else {
      joined.push_back(segment);
    }
  }
  return joined;
}

}  // namespace headrace
