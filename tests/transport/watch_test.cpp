// The control connections of a large world, without UCX.
#include "transport/control/watch.hpp"

#include <deque>
#include <filesystem>

#include "base/open_files.hpp"
#include "media.hpp"
#include "transport/first_cause.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

struct Watcher {
  void join(const RankInfo& rank_info) {
    control::Watch::Observer observer{
        .on_departure = [this](int /*rank*/) { ++departures; },
        .on_failure = [this](const Error& cause) { failure.offer(cause); }};
    auto rendezvous = unwrap(control::Rendezvous::meet(rank_info, {test_secret}, patience));
    watch.emplace(std::move(rendezvous).finish(), patience, unwrap(Bell::make()),
                  std::move(observer));
  }

  std::atomic<int> departures = 0;
  FirstCause failure;
  std::optional<control::Watch> watch;
};

std::deque<Watcher> make_watchers(int size) {
  const std::string address = fresh_address();
  std::deque<Watcher> ranks(size);
  std::vector<std::future<void>> joining(size);
  for (int rank = 0; rank < size; ++rank) {
    joining[rank] = std::async(std::launch::async, &Watcher::join, &ranks[rank],
                               unwrap(RankInfo::make(rank, size, address)));
  }
  std::ranges::for_each(joining, &std::future<void>::get);
  return ranks;
}

std::ptrdiff_t count_open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void check_world_of(int size) {
  allow_open_files(std::size_t{8} * size);
  const std::ptrdiff_t before = count_open_files();
  std::deque<Watcher> ranks = make_watchers(size);
  // A bell each; and for all but rank 0, a listener and the two ends of one connection.
  CHECK(count_open_files() - before == size + 3 * (size - 1));

  ranks.back().watch->announce(fail(Code::host, "the last rank's trouble"));
  CHECK(eventually([&] {
    return std::ranges::all_of(ranks, [](const Watcher& rank) { return rank.failure.known(); });
  }));
}

}  // namespace

TEST_CASE("joining and heartbeats take one connection a rank", "[watch]") { check_world_of(48); }

TEST_CASE("a world of 1,024 ranks forms, and hears of a failure", "[.][thousand]") {
  check_world_of(1024);
}

TEST_CASE("a failure is heard though rank 0 has just left, and its own rank leaves at once",
          "[watch]") {
  for (int round = 0; round < 20; ++round) {
    std::deque<Watcher> ranks = make_watchers(3);
    ranks[0].watch.reset();
    while (ranks[2].departures == 0) {
      std::this_thread::yield();
    }
    ranks[2].watch->announce(fail(Code::host, "last words"));
    ranks[2].watch.reset();
    REQUIRE(eventually([&] { return ranks[1].failure.known(); }));
    CHECK(ranks[1].failure.get()->message == "last words");
  }
}
