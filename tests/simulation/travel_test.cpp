// Travelling checkpoints meet failing disks, slow links, damage and engines that are freed.
#include <algorithm>

#include "simulation/travel_job.hpp"

namespace travel {

TEST_CASE("a disk that fails on rank 0 gives all ranks one error, and harms nothing", "[travel]") {
  const TravelJob job{.stages = 3, .width = 6000, .zero_stage = GENERATE(0, 3), .lacking = 0b110};
  int failures = 0;
  for (std::int64_t last_good = 0, requests = 1; last_good <= requests; ++last_good) {
    CAPTURE(last_good);
    const Folders folders(job.lacking);
    std::vector<std::string> messages(job.ranks());
    Files before;
    Files after;
    job.run(draw_conditions(last_good), [&](Rank& rank, Bench& bench) {
      const std::string folder = folders.of(rank.index());
      take_step(job, rank);
      save_and_await(rank, folder);
      take_step(job, rank);
      if (rank.index() == 0) {
        before = committed_in(folder);
        requests = 0;
        bench.files.also_refuses = [&] {
          return Timeline::entered()->running_origin() == 0 && ++requests > last_good;
        };
      }
      messages[rank.index()] = failure_of([&] { save_and_await(rank, folder); }).message;
      if (rank.index() == 0) {
        bench.files.also_refuses = nullptr;
        after = committed_in(folder);
      }
      load(rank, folder);
      save_and_await(rank, folder);
    });
    CHECK(std::ranges::count(messages, messages[0]) == job.ranks());
    if (messages[0] != Failure().message) {
      ++failures;
      CHECK(after.at("000001-step-1") == before.at("000001-step-1"));
    }
  }
  CHECK(failures > 20);
}

TEST_CASE("a slow link does not trip the wait limit while bytes flow", "[travel]") {
  // One rank shares the folder, and one more lacks it than rank 0 deals with at a time.
  const TravelJob job{.stages = 7,
                      .width = 50'000,
                      .lacking = 0b1111100,
                      .more = {{"headrace.wait_limit_seconds", "2"}}};
  const Folders folders(job.lacking);
  std::vector<Time> times;
  int ranks_with_other_bits = 0;
  job.run({.bytes_per_second = 100e3}, [&](Rank& rank, Bench& bench) {
    const auto time = [&](const std::function<void()>& call) {
      const Time began = bench.network.now();
      call();
      times.push_back(bench.network.now() - began);
    };
    const NamedFloats saved = rank.train_on({samples({1})}).parameters;
    time([&] { save_and_await(rank, folders.of(rank.index())); });
    overwrite(rank.parameter_view(saved.begin()->first), Floats(job.width));
    time([&] { load(rank, folders.of(rank.index())); });
    ranks_with_other_bits += rank.parameters() == saved ? 0 : 1;
  });
  CHECK(std::ranges::min(times) > 10s);
  CHECK(ranks_with_other_bits == 0);
}

TEST_CASE("a save on a slow link leaves room for steps, and needs no further call", "[travel]") {
  const TravelJob job{.width = TravelJob::widest};
  const Folders folders(job.lacking);
  Time slowest_step{};
  std::vector<std::size_t> committed;
  // The second rank's 12 MB take a second, and the sums at the end of a step wait behind them.
  job.run({.latency = 100us, .bytes_per_second = 12.5e6}, [&](Rank& rank, Bench& bench) {
    rank.train_on({samples({1})});
    save(rank, folders.of(rank.index()));
    for (int step = 0; step < 5; ++step) {
      bench.network.spend(50ms);
      const Time began = bench.network.now();
      rank.train_on({samples({1})});
      slowest_step = std::max(slowest_step, bench.network.now() - began);
    }
    for (const Time idle : {Time::zero(), Time(2s)}) {
      bench.network.spend(idle);
      if (rank.index() == 0) {
        committed.push_back(committed_in(folders.of(0)).size());
      }
    }
  });
  CHECK(slowest_step < 100ms);
  CHECK(committed == std::vector<std::size_t>{0, 1});
}

TEST_CASE("an engine that is freed during a run lets its save arrive first", "[travel]") {
  const TravelJob job{.width = 50'000};
  const Folders folders(job.lacking);
  const int leaver = GENERATE(0, 1);
  job.run({.bytes_per_second = 1e6}, [&](Rank& rank, Bench& /*bench*/) {
    save(rank, folders.of(rank.index()));
    if (rank.index() == leaver) {
      expect(headrace_engine_begin_training(rank.engine(), rank.queue(), 1, 0));
    }
  });
  CHECK(committed_in(folders.of(0)).size() == 1);
}

TEST_CASE("a piece that is spoilt on its way is neither saved nor loaded", "[travel]") {
  const TravelJob job{.width = 6000};
  const Folders folders(job.lacking);
  job.run({}, [&](Rank& rank, Bench& /*bench*/) { save(rank, folders.of(rank.index())); });
  const Files before = committed_in(folders.of(0));
  std::vector<Failure> saves;
  std::vector<Failure> loads;
  job.run({.spoils_from = 20'000}, [&](Rank& rank, Bench& /*bench*/) {
    saves.push_back(failure_of([&] { save_and_await(rank, folders.of(rank.index())); }));
    loads.push_back(failure_of([&] { load(rank, folders.of(rank.index())); }));
  });
  for (int rank = 0; rank < job.ranks(); ++rank) {
    CHECK_THAT(saves.at(rank).message, mentions("\"weights/w1\" was damaged on its way"));
    CHECK_THAT(loads.at(rank).message, mentions("from rank 0 does not match its checksum"));
  }
  CHECK(checkpoints_in(folders.of(0)).size() == 1);
  CHECK(committed_in(folders.of(0)) == before);
}

TEST_CASE("a large buffer that comes after rank 0 has freed its engine is refused", "[travel]") {
  const TravelJob job;
  const Folders folders(job.lacking);
  const Tensor memory = Tensor::of(HEADRACE_DTYPE_U8, {17 << 20}, std::vector<char>(17 << 20));
  job.run({}, [&](Rank& rank, Bench& /*bench*/) {
    add_statistics(rank, memory);
    save(rank, folders.of(rank.index()));
  });
  std::vector<Failure> failures;
  job.run({}, [&](Rank& rank, Bench& bench) {
    load(rank, folders.of(rank.index()));
    for (int attempt = 0; attempt < 2 && rank.index() == 1; ++attempt) {
      bench.network.spend(1s);
      failures.push_back(failure_of([&] { add_statistics(rank, memory); }));
    }
  });
  CHECK_THAT(failures.at(0).message, mentions("has freed its engine"));
  CHECK(failures.at(1).message == failures.at(0).message);
}

}  // namespace travel
