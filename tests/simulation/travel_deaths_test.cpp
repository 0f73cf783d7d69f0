// Whoever dies while a checkpoint travels, each rank gets the right bits or the first cause, and
// the folder has only checkpoints that are right.
#include <algorithm>
#include <bit>
#include <deque>

#include "simulation/dice.hpp"
#include "simulation/seeds.hpp"
#include "simulation/travel_job.hpp"

namespace travel {
namespace {

// No file of a checkpoint is ever changed, so links serve for copies.
void add_checkpoints(const std::string& from, const std::string& to) {
  fs::create_directory(to);
  for (const auto& checkpoint : fs::directory_iterator(from)) {
    if (const fs::path copy = to / checkpoint.path().filename(); !fs::exists(copy)) {
      fs::copy(checkpoint, copy, fs::copy_options::recursive | fs::copy_options::create_hard_links);
    }
  }
}

TravelJob draw_job(std::uint64_t seed) {
  Dice dice(headrace::mix(seed, "travel"));
  TravelJob job{.stages = dice.one_of(std::array{1, 1, 2, 2, 3})};
  job.replicas = job.stages == 1 || dice.one_in(4) ? 2 : 1;
  // Replicas share the second, and the third travels in several parts.
  job.width = dice.one_in(12) ? 18'000 : dice.one_of(std::array{16, 1030});
  job.zero_stage = dice.from(0, 3);
  job.offloads = dice.one_in(6);
  job.lacking = dice.bits() % (1U << job.ranks()) | 1U << dice.from(1, job.ranks() - 1);
  return job;
}

std::uint64_t digest_of(const NamedFloats& tensors) {
  std::uint64_t digest = 0;
  for (const auto& [name, values] : tensors) {
    for (const float value : values) {
      digest = (digest * 31) + std::bit_cast<std::uint32_t>(value);
    }
  }
  return digest;
}

// Goes on from the checkpoint of step 1, and saves steps 2 and 3.
class Traveller {
 public:
  Traveller(const TravelJob& job, Network& network, int rank, std::optional<Fate> fate,
            Outcome& outcome)
      : job_(job),
        network_(network),
        index_(rank),
        fate_(fate && fate->rank == rank ? fate : std::nullopt),
        outcome_(outcome),
        own_(outcome.ranks[rank]) {}

  void live(headrace_world* world, const std::string& folder) {
    own_.failure = failure_of([&] { work(world, folder); });
    own_.ended_at = network_.now();
    rank_.reset();
    if (network_.holds_buffers_of(index_)) {
      throw std::runtime_error("an engine was freed while the transport had its buffers");
    }
  }

  // Before each send, receive and operation on a file. Those of saves and loads count as actions.
  // Gives whether the rank is dead, since it must then leave its files as they are.
  bool act() {
    const bool is_background = Timeline::entered()->running() != index_ && !job_.offloads;
    if (!is_dead_ && (is_checkpointing_ || is_background)) {
      if (fate_ && fate_->action == own_.transfers) {
        is_dead_ = true;
        outcome_.death_at = network_.now();
        outcome_.died_before_last_barrier = !is_at_last_barrier_;
        fate_->death == Death::killed ? network_.kill(index_) : network_.freeze(index_);
      }
      ++own_.transfers;
    }
    return is_dead_;
  }

  [[nodiscard]] int newest_known_saved() const { return newest_known_saved_; }

  std::function<void()> after_awaiting = [] {};

 private:
  void work(headrace_world* world, const std::string& folder) {
    Rank& rank = rank_.emplace(world, job_.keys(), job_.model());
    checkpoint([&] {
      load(rank, folder);
      add_statistics(rank, statistics_);
    });
    note(rank.parameters());
    note({{"statistics", statistics_.floats()}});
    note(take_step(job_, rank).parameters);
    checkpoint([&] { save(rank, folder, "blob"); });
    note(take_step(job_, rank).parameters);
    checkpoint([&] { expect(headrace_engine_await_save(rank.engine())); });
    newest_known_saved_ = 2;
    after_awaiting();
    checkpoint([&] { save(rank, folder); });
    is_at_last_barrier_ = true;
    expect(headrace_world_barrier(world));
  }

  void checkpoint(const std::function<void()>& call) {
    is_checkpointing_ = true;
    call();
    is_checkpointing_ = false;
  }

  void note(const NamedFloats& tensors) { own_.digests.push_back(digest_of(tensors)); }

  const TravelJob& job_;
  Network& network_;
  int index_;
  std::optional<Fate> fate_;
  Outcome& outcome_;
  RankOutcome& own_;
  Tensor statistics_ = {0};
  std::optional<Rank> rank_;
  int newest_known_saved_ = 1;
  bool is_checkpointing_ = false;
  bool is_at_last_barrier_ = false;
  bool is_dead_ = false;
};

// A job, and what it gives where all ranks share the folder.
class Trials {
 public:
  explicit Trials(TravelJob job) : job_(std::move(job)) {
    job_.run({}, [&](Rank& rank, Bench& /*bench*/) {
      const Tensor statistics = {5.0F + static_cast<float>(rank.index())};
      add_statistics(rank, statistics);
      take_step(job_, rank);
      save_and_await(rank, first_.path());
    });
    const TemporaryFolder all;
    const Folders shared(0);
    const auto collect = [&] { add_checkpoints(shared.of(0), all.path()); };
    add_checkpoints(first_.path(), all.path());
    right_ = run(shared, {}, {}, collect).first;
    collect();
    right_files_ = committed_in(all.path());
    REQUIRE(find_fault(right_, right_, {}).empty());
    REQUIRE(right_files_.size() == 3);
    REQUIRE(ranks_with_other_bits_after_loading(all) == 0);
  }

  // Gives the outcome, in which the fated action may never have come.
  Outcome require_sound(std::uint64_t seed, std::optional<Fate> fate) const {
    const Folders folders(job_.lacking);
    const auto [outcome, newest] = run(folders, draw_conditions(seed), fate, [] {});
    fate = outcome.death_at ? fate : std::nullopt;
    const std::string fault =
        find_fault(outcome, right_, fate) + find_harm(folders, fate ? newest : 3);
    if (!fault.empty()) {
      FAIL(fmt::format("{}, when rank {} dies at action {}, in a job of {}", fault,
                       fate ? fate->rank : -1, fate ? fate->action : -1, job_.describe()));
    }
    SUCCEED();
    return outcome;
  }

 private:
  // Also gives the newest step that a rank has been told is saved.
  std::pair<Outcome, int> run(const Folders& folders, const Conditions& conditions,
                              std::optional<Fate> fate,
                              const std::function<void()>& after_awaiting) const {
    add_checkpoints(first_.path(), folders.of(0));
    Outcome outcome{.ranks = std::vector<RankOutcome>(job_.ranks())};
    const Hush hush;
    Shortage files(Resource::system, -1, false);
    Network network(job_.ranks(), conditions);
    std::deque<Traveller> hosts;
    for (int rank = 0; rank < job_.ranks(); ++rank) {
      hosts.emplace_back(job_, network, rank, fate, outcome);
    }
    hosts[0].after_awaiting = after_awaiting;
    network.before_transfer = [&](int rank) { hosts[rank].act(); };
    files.also_refuses = [&] {
      return Timeline::entered() != nullptr && hosts[Timeline::entered()->running_origin()].act();
    };
    network.run([&](headrace_world* world) {
      const int rank = headrace_world_rank(world);
      hosts[rank].live(world, folders.of(rank));
    });
    const Traveller& best_informed =
        *std::ranges::max_element(hosts, {}, &Traveller::newest_known_saved);
    return {outcome, best_informed.newest_known_saved()};
  }

  [[nodiscard]] int ranks_with_other_bits_after_loading(const TemporaryFolder& all) const {
    int count = 0;
    job_.run({}, [&](Rank& rank, Bench& /*bench*/) {
      const std::vector<std::uint64_t>& right = right_.ranks[rank.index()].digests;
      load(rank, all / "000002-step-2");
      const bool second_is_right = digest_of(rank.parameters()) == right[2] &&
                                   digest_of(take_step(job_, rank).parameters) == right[3];
      load(rank, all / "000001-step-1");
      load(rank, all / "000003-step-3");
      count += second_is_right && digest_of(rank.parameters()) == right[3] ? 0 : 1;
    });
    return count;
  }

  [[nodiscard]] std::string find_harm(const Folders& folders, int newest_known_saved) const {
    const Files files = committed_in(folders.of(0));
    for (const auto& [name, contents] : files) {
      if (contents != right_files_.at(name)) {
        return name + " is not what ranks that share the folder write";
      }
    }
    if (files.empty() || std::stoi(files.rbegin()->first) < newest_known_saved) {
      return fmt::format("step {} was saved, and is gone", newest_known_saved);
    }
    for (int rank = 0; rank < job_.ranks(); ++rank) {
      if (folders.lacks(rank) && fs::exists(folders.of(rank))) {
        return fmt::format("rank {} has made a folder", rank);
      }
    }
    return "";
  }

  TravelJob job_;
  TemporaryFolder first_;
  Outcome right_;
  Files right_files_;
};

#ifdef __SANITIZE_ADDRESS__
constexpr std::uint64_t usual_seeds = 50;
#else
constexpr std::uint64_t usual_seeds = 400;
#endif

// They share their undisturbed runs.
constexpr std::uint64_t seeds_a_job = 40;

}  // namespace

TEST_CASE("a rank dies in a random job's travelling load or save", "[travel_deaths][seeds]") {
  std::optional<Trials> trials;
  Outcome undisturbed;
  for (const std::uint64_t seed : seeds_to_try(usual_seeds)) {
    INFO(fmt::format("seed {0}; to replay it: scripts/soak 1 {0}", seed));
    if (!trials || seed % seeds_a_job == 0) {
      trials.emplace(draw_job(seed / seeds_a_job));
      undisturbed = trials->require_sound(seed / seeds_a_job, {});
    }
    Dice dice(headrace::mix(seed, "fate"));
    Fate fate{.death = dice.one_in(4) ? Death::frozen : Death::killed,
              .rank = dice.from(0, static_cast<int>(undisturbed.ranks.size()) - 1)};
    fate.action = dice.from(0, undisturbed.ranks[fate.rank].transfers - 1);
    // On another network the rank may have fewer actions, as when it is not the one to commit.
    while (!trials->require_sound(seed, fate).death_at) {
      fate.action /= 2;
    }
  }
}

TEST_CASE("every rank is killed at every action of a travelling load and save", "[travel_deaths]") {
  // In the background, with a rank that shares the folder; and streamed.
  const TravelJob job =
      GENERATE(TravelJob{.stages = 3, .lacking = 0b100},
               TravelJob{.stages = 1, .replicas = 2, .width = 1030, .zero_stage = 3});
  const Trials trials(job);
  for (int rank = 0; rank < job.ranks(); ++rank) {
    Fate fate{.rank = rank};
    while (trials.require_sound(rank, fate).death_at) {
      ++fate.action;
    }
    CHECK(fate.action > 50);
  }
}

}  // namespace travel
