#include "engine/link_probe.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/median.hpp"
#include "tensor/buffer_pool.hpp"

namespace headrace {
namespace {

// One rank's end of the probes of a link.
class LinkProbe {
 public:
  LinkProbe(Transport& transport, const DeviceBackend& backend)
      : device_(*backend.device),
        pool_(std::make_shared<BufferPool>(backend.device)),
        messenger_(transport, backend.device_transport ? *backend.device_transport : transport, 0) {
  }

  // Gives the way to the peer, which must do likewise. The two take turns.
  Task<LinkSpeed> run(int peer) {
    const bool goes_first = messenger_.transport().rank() < peer;
    if (!goes_first) {
      co_await answer(peer);
    }
    const LinkSpeed speed = co_await measure(peer);
    if (goes_first) {
      co_await answer(peer);
    }
    co_return speed;
  }

 private:
  static constexpr Route route = Route{Purpose::probes}.between_devices();
  static constexpr std::size_t least_bytes = std::size_t{64} << 10U;
  static constexpr std::size_t most_bytes = std::size_t{4} << 20U;
  static constexpr double tick = 1e-9;  // No time counts as less.

  Task<LinkSpeed> measure(int peer) {
    constexpr int pings = 5;
    double round_trip = std::numeric_limits<double>::infinity();
    for (int ping = 0; ping < pings; ++ping) {
      const double seconds = co_await time_transfer(peer, 1);
      round_trip = std::min(round_trip, seconds);
    }
    const double bandwidth = co_await measure_bandwidth(peer, round_trip);
    Delivery end = messenger_.send(peer, route, {});
    co_await end;
    const LinkSpeed speed{.latency = round_trip / 2, .bandwidth = bandwidth};
    co_return speed;
  }

  // The transfers that find the size also use up a shaped link's burst, and open TCP's window.
  Task<double> measure_bandwidth(int peer, double round_trip) {
    // A large message is announced and asked for before it goes, and is then answered.
    const auto rate_of = [round_trip](std::size_t bytes, double seconds) {
      return static_cast<double>(bytes) / std::max(seconds - 2 * round_trip, seconds / 2);
    };
    const double long_enough = std::max(0.03, 4 * round_trip);
    std::size_t bytes = least_bytes;
    double seconds = co_await time_transfer(peer, bytes);
    while (seconds < long_enough && bytes < most_bytes) {
      bytes *= 2;
      seconds = co_await time_transfer(peer, bytes);
    }

    // A transfer that is held up lets the next one burst, so the median counts, and not the best.
    constexpr std::size_t repeats = 3;
    constexpr double patience = 0.2;
    std::vector<double> rates;
    for (double spent = 0; rates.size() < repeats && spent < patience; spent += seconds) {
      seconds = co_await time_transfer(peer, bytes);
      rates.push_back(rate_of(bytes, seconds));
    }
    co_return median_of(std::move(rates));
  }

  // Until the peer's answer.
  Task<double> time_transfer(int peer, std::size_t bytes) {
    if (zeros_.size() < bytes) {
      zeros_ = CO_TRY(device_.allocate(most_bytes));
      device_.zero(zeros_);  // Untouched memory would be slow to read for the first time.
      co_await device_.finish();
    }
    Message message;
    message.payloads.push_back(zeros_.slice(0, bytes));
    const auto began = messenger_.transport().now();
    Delivery reply = messenger_.receive(peer, route, {});
    Delivery sent = messenger_.send(peer, route, std::move(message));
    co_await reply;
    const Seconds taken = messenger_.transport().now() - began;
    co_await sent;
    co_return std::max(taken.count(), tick);
  }

  // Until a message without a payload.
  Task<> answer(int peer) {
    while (true) {
      Destination destination{.allocator = pool_};
      Delivery arrival = messenger_.receive(peer, route, std::move(destination));
      const Message message = co_await arrival;
      if (message.payloads.empty()) {
        co_return {};
      }
      co_await device_.finish();
      Delivery reply = messenger_.send(peer, route, {});
      co_await reply;
    }
  }

  Device& device_;
  std::shared_ptr<BufferPool> pool_;
  Messenger messenger_;
  Buffer zeros_;
};

// In each round, machines whose numbers differ by a mask (by exclusive or) probe their link. Mask 0
// is for the link within a machine.
std::vector<int> masks_for(int machines) {
  constexpr int most_with_all_pairs = 8;
  const auto limit = static_cast<int>(std::bit_ceil(static_cast<unsigned>(machines)));
  std::vector<int> masks = {0};
  for (int mask = 1; mask < limit; mask = machines <= most_with_all_pairs ? mask + 1 : 2 * mask) {
    masks.push_back(mask);
  }
  return masks;
}

class ProbeRounds {
 public:
  explicit ProbeRounds(std::span<const int> machines)
      : machines_(machines),
        ranks_on_(std::ranges::max(machines) + 1),
        masks_(masks_for(static_cast<int>(ranks_on_.size()))) {
    for (int rank = 0; rank < std::ssize(machines); ++rank) {
      ranks_on_[machines[rank]].push_back(rank);
    }
  }

  [[nodiscard]] std::size_t count() const { return masks_.size(); }

  // A machine's first rank acts for it.
  [[nodiscard]] std::optional<int> peer_of(int rank, std::size_t round) const {
    const std::vector<int>& own = ranks_on_[machines_[rank]];
    if (masks_[round] == 0) {
      return own.size() > 1 && rank <= own[1] ? std::optional(own[0] + own[1] - rank)
                                              : std::nullopt;
    }
    const int other = machines_[rank] ^ masks_[round];
    return rank == own[0] && other < std::ssize(ranks_on_) ? std::optional(ranks_on_[other][0])
                                                           : std::nullopt;
  }

  // `found` is by rank, and for each by round. Where there was no probe, it costs nothing.
  [[nodiscard]] std::vector<std::vector<LinkSpeed>> links(std::span<const LinkSpeed> found) const {
    const auto machines = static_cast<int>(ranks_on_.size());
    std::vector<LinkSpeed> best(machines, {.bandwidth = 0});
    for (int machine = 0; machine < machines; ++machine) {
      for (std::size_t round = 1; round < count(); ++round) {
        if (const auto link = probed_by(machine, round, found)) {
          best[machine] = std::ranges::max(best[machine], *link, {}, &LinkSpeed::bandwidth);
        }
      }
    }
    std::vector links(machines, std::vector<LinkSpeed>(machines));
    for (int from = 0; from < machines; ++from) {
      for (std::size_t round = 0; round < count(); ++round) {
        // A mask also stands for those between it and the next, which have the same highest bit.
        const int mask = masks_[round];
        const int next = round + 1 < count() ? masks_[round + 1] : mask_limit_;
        const LinkSpeed usual = next > mask + 1 ? usual_across(from, round, found) : LinkSpeed();
        for (int other = mask; other < next; ++other) {
          if (const int to = from ^ other; to < machines) {
            links[from][to] = other == mask ? probed_by(from, round, found).value_or(LinkSpeed())
                                            : std::ranges::min({usual, best[from], best[to]}, {},
                                                               &LinkSpeed::bandwidth);
          }
        }
      }
    }
    return links;
  }

 private:
  [[nodiscard]] std::optional<LinkSpeed> probed_by(int machine, std::size_t round,
                                                   std::span<const LinkSpeed> found) const {
    const int rank = ranks_on_[machine][0];
    return peer_of(rank, round) ? std::optional(found[rank * count() + round]) : std::nullopt;
  }

  // The median of a round's links between the machine's run of consecutive ones and the next such
  // run, as between two racks.
  [[nodiscard]] LinkSpeed usual_across(int machine, std::size_t round,
                                       std::span<const LinkSpeed> found) const {
    const int width = masks_[round];
    const int first = machine / width * width;
    std::vector<LinkSpeed> across;
    for (int own = first; own < first + width && own < std::ssize(ranks_on_); ++own) {
      if (const auto link = probed_by(own, round, found)) {
        across.push_back(*link);
      }
    }
    if (across.empty()) {
      return {};
    }
    return median_of(std::move(across), {}, &LinkSpeed::bandwidth);
  }

  std::span<const int> machines_;
  std::vector<std::vector<int>> ranks_on_;
  std::vector<int> masks_;  // By round.
  int mask_limit_ = static_cast<int>(std::bit_ceil(ranks_on_.size()));
};

// No rank waits for a round to end: a probe's first ping waits for the peer.
Task<std::vector<LinkSpeed>> take_part(Transport& transport, const DeviceBackend& backend,
                                       const ProbeRounds& rounds) {
  LinkProbe probe(transport, backend);
  std::vector<LinkSpeed> found(rounds.count());
  for (std::size_t round = 0; round < rounds.count(); ++round) {
    if (const std::optional<int> peer = rounds.peer_of(transport.rank(), round)) {
      found[round] = co_await probe.run(*peer);
    }
  }
  co_return std::move(found);
}

}  // namespace

Result<std::vector<std::vector<LinkSpeed>>> probe_links(World& world, const DeviceBackend& backend,
                                                        std::span<const int> machines) {
  const ProbeRounds rounds(machines);
  const std::vector<LinkSpeed> own =
      TRY(world.complete(take_part(world.transport(), backend, rounds)));
  const std::vector<LinkSpeed> found = TRY(world.all_gather(own));
  for (const LinkSpeed& link : found) {
    if (!std::isfinite(link.latency) || link.latency < 0 || !(link.bandwidth > 0)) {
      return fail(Code::peer, "received a link's speed that cannot be");
    }
  }
  return rounds.links(found);
}

}  // namespace headrace
