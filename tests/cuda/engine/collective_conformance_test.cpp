// What every PointToPoint and every Collectives must do, on each way that tensors can travel.
// Nothing here waits for the device until the end, so only the back end's own events keep things in
// order.
#include "cuda/engine/backends.hpp"
#include "cuda/engine/direct_transport.hpp"
#include "mesh/host/ordered_collectives.hpp"

using namespace headrace;
using namespace headrace::gpu_testing;

namespace {

using Pieces = std::vector<std::vector<float>>;

enum class Way : std::uint8_t { cpu, in_process, staged, direct, nccl };

testing::Ranks transports_for(Way way, int size) {
  testing::Ranks ranks = way == Way::staged || way == Way::nccl ? testing::make_ucx_world(size)
                                                                : unwrap(make_local_world(size));
  for (std::unique_ptr<Transport>& rank : ranks) {
    if (way == Way::direct) {
      rank = std::make_unique<DirectTransport>(std::move(rank));
    }
  }
  return ranks;
}

struct Member {
  Member(std::unique_ptr<Transport> transport, Way way)
      : post(std::move(transport), {.is_cuda = way != Way::cpu,
                                    .index = way == Way::nccl ? std::nullopt : std::optional(0)}),
        messenger(
            post.world.transport(),
            post.backend.device_transport ? *post.backend.device_transport : post.world.transport(),
            1),
        ordered(post.device, *post.pool),
        collectives(post.backend.collectives ? *post.backend.collectives : ordered),
        members{.ranks = {0, 1, 2}, .own = post.world.transport().rank()},
        group(messenger, members, Route{Purpose::reduction}.between_devices()) {}

  Pieces download(const std::vector<Buffer>& buffers) {
    Pieces pieces;
    for (const Buffer& buffer : buffers) {
      pieces.push_back(post.download<float>(buffer));
    }
    return pieces;
  }

  Post post;
  Messenger messenger;
  OrderedCollectives ordered;
  Collectives& collectives;
  Members members;
  Group group;
};

constexpr int member_count = 3;

// What `body` gives on each of three ranks.
template <typename Body>
std::vector<Pieces> on_all(Way way, const Body& body) {
  std::vector<std::future<Pieces>> running;
  for (std::unique_ptr<Transport>& transport : transports_for(way, member_count)) {
    running.push_back(std::async(std::launch::async, [&, own = std::move(transport)]() mutable {
      Member member(std::move(own), way);
      Pieces pieces = body(member);
      unwrap(member.post.world.barrier());
      return pieces;
    }));
  }
  std::vector<Pieces> all(running.size());
  std::ranges::transform(running, all.begin(), [](auto& rank) { return rank.get(); });
  return all;
}

// The second member has no shard, and the third an empty piece.
const std::vector<std::vector<int>> shard_sizes = {{1025, 3}, {}, {0, 20'000}};

// Whole numbers where NCCL sums, since its order is its own.
std::vector<float> term_of(Way way, int rank, int count) {
  std::vector<float> values = wavy(count, rank);
  for (float& value : values) {
    value = way == Way::nccl ? std::round(value * 100) : value;
  }
  return values;
}

Shards upload_shards(Member& member, Way way) {
  Shards shards(member_count);
  for (int owner = 0; owner < member_count; ++owner) {
    for (const int count : shard_sizes[owner]) {
      const Buffer term = member.post.upload(term_of(way, member.members.own, count));
      shards[owner].push_back(Tensor::vector(DType::f32, term));
    }
  }
  return shards;
}

Pieces sums_for(Way way, int owner) {
  Pieces pieces;
  for (const int count : shard_sizes[owner]) {
    std::vector<float>& sum = pieces.emplace_back(count);
    for (int rank = 0; rank < member_count; ++rank) {
      std::ranges::transform(sum, term_of(way, rank, count), sum.begin(), std::plus());
    }
  }
  return pieces;
}

template <typename T>
std::vector<T> joined(const std::vector<std::vector<T>>& lists) {
  std::vector<T> all;
  for (const std::vector<T>& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

Task<Pieces> pass_around(Member& member) {
  const int next = (member.members.own + 1) % member_count;
  const int previous = (member.members.own + 2) % member_count;
  Device& device = member.post.device;
  const Buffer sent = member.post.upload(wavy(30'000, member.members.own));
  // Its old values are still to be written, and then read, when the receive is posted.
  const Buffer given = member.post.upload(wavy(30'000, 7));
  const Buffer old_values = CO_TRY(device.allocate(given.size()));
  device.copy(old_values, given);

  std::vector<Buffer> first(1, sent);
  std::vector<Buffer> second(2, sent.slice(4, 8));
  second.front() = Buffer();
  std::vector<Delivery> transfers;
  transfers.push_back(member.group.send(next, first));
  transfers.push_back(member.group.send(next, second));
  transfers.push_back(member.group.receive_into(previous, std::vector(1, given)));
  Delivery arrival = member.group.receive(previous, member.post.pool);
  co_await await_all(std::move(transfers));
  device.zero(sent);
  const Message message = co_await arrival;
  std::vector<Buffer> all = message.payloads;
  all.push_back(given);
  all.push_back(old_values);
  co_return member.download(all);
}

}  // namespace

TEST_CASE("messages carry what was queued before them, and nothing queued after", "[collective]") {
  const Way way = GENERATE(Way::cpu, Way::in_process, Way::staged, Way::direct);
  const int seed = GENERATE(range(0, 4));
  CAPTURE(way, seed);
  reseed(seed);
  const auto all =
      on_all(way, [](Member& member) { return member.post.complete(pass_around(member)); });
  for (int rank = 0; rank < member_count; ++rank) {
    const std::vector<float> sent = wavy(30'000, (rank + 2) % member_count);
    CHECK((all[rank] == Pieces{{}, {sent[1], sent[2]}, sent, wavy(30'000, 7)}));
  }
}

TEST_CASE("ragged shards are summed and shared", "[collective]") {
  const Way way = GENERATE(Way::cpu, Way::in_process, Way::staged, Way::direct, Way::nccl);
  if (way == Way::nccl && gpu_count() < member_count) {
    SKIP("NCCL needs a GPU for each of three ranks");
  }
  const int seed = GENERATE(range(0, 4));
  CAPTURE(way, seed);
  reseed(seed);
  const auto all = on_all(way, [&](Member& member) {
    const Shards scattered = upload_shards(member, way);
    member.post.complete(member.collectives.reduce_scatter(member.group, scattered));
    const Shards gathered = upload_shards(member, way);
    member.post.complete(member.collectives.all_gather(member.group, gathered));
    const Shards reduced = upload_shards(member, way);
    member.post.complete(member.collectives.all_reduce(member.group, reduced));
    unwrap(member.collectives.join());
    Pieces pieces;
    for (const Tensor& piece :
         joined<Tensor>({joined(reduced), joined(gathered), scattered[member.members.own]})) {
      pieces.push_back(member.post.download<float>(piece.buffer));
    }
    pieces.push_back({static_cast<float>(member.collectives.nccl_operations())});
    return pieces;
  });

  Pieces shared = joined<std::vector<float>>({sums_for(way, 0), sums_for(way, 2)});
  for (int owner = 0; owner < member_count; ++owner) {
    for (const int count : shard_sizes[owner]) {
      shared.push_back(term_of(way, owner, count));
    }
  }
  const Pieces operations = {{way == Way::nccl ? 3.0F : 0.0F}};
  for (int rank = 0; rank < member_count; ++rank) {
    CHECK((all[rank] == joined<std::vector<float>>({shared, sums_for(way, rank), operations})));
  }
}
