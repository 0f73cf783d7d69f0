// Whatever the network does and whoever dies, each rank gets the right bits or the first cause.
#include <set>

#include "engine/harness/job.hpp"
#include "simulation/dice.hpp"
#include "simulation/random_job.hpp"
#include "simulation/seeds.hpp"
#include "support/testing.hpp"

using namespace headrace::simulation;

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::uint64_t usual_seeds = 100;
constexpr std::size_t jobs_with_every_death = 1;
#else
constexpr std::uint64_t usual_seeds = 800;
constexpr std::size_t jobs_with_every_death = 2;
#endif

// They share one undisturbed run.
constexpr std::uint64_t seeds_a_job = 10;

std::string describe(std::optional<Fate> fate) {
  constexpr std::array verbs = {"is killed", "is frozen", "leaves", "fails"};
  if (!fate) {
    return "no rank dies";
  }
  return fmt::format("rank {} {} at action {}", fate->rank,
                     verbs.at(static_cast<std::size_t>(fate->death)), fate->action);
}

headrace::testing::NamedFloats parameters_of(const Outcome& outcome) {
  std::vector<headrace::testing::Report> reports;
  reports.reserve(outcome.ranks.size());
  for (const RankOutcome& rank : outcome.ranks) {
    reports.push_back({.parameters = rank.parameters});
  }
  return merged(reports, &headrace::testing::Report::parameters);
}

// A job, and what it gives on a perfect network.
struct Baseline {
  explicit Baseline(std::uint64_t seed) : job(seed), undisturbed(job.run({})) {
    std::string fault = find_fault(undisturbed, undisturbed, {});
    if (fault.empty() && job.has_moves() && !job.rounds_on_links() &&
        parameters_of(undisturbed) != parameters_of(job.without_moves().run({}))) {
      fault = "moves changed bits";
    }
    if (!fault.empty()) {
      throw std::runtime_error(
          fmt::format("{} undisturbed, in a job of {}", fault, job.describe()));
    }
  }

  [[nodiscard]] std::optional<Fate> draw_fate(std::uint64_t seed) const {
    Dice dice(headrace::mix(seed, "fate"));
    if (dice.one_in(4)) {
      return std::nullopt;
    }
    Fate fate{.death = dice.one_of(deaths), .rank = dice.from(0, job.ranks() - 1)};
    fate.action = dice.from(0, undisturbed.ranks[fate.rank].actions(fate.death) - 1);
    const bool is_sudden = fate.death == Death::killed || fate.death == Death::frozen;
    if (job.has_moves() && is_sudden && !dice.one_in(3)) {
      fate.action = dice.one_of(undisturbed.ranks[fate.rank].actions_of_moves);
    }
    return fate;
  }

  void require_sound(std::uint64_t seed, std::optional<Fate> fate) const {
    std::string fault;
    try {
      fault = find_fault(job.run(draw_conditions(seed), fate), undisturbed, fate);
    } catch (const std::exception& exception) {
      fault = exception.what();
    }
    if (!fault.empty()) {
      FAIL(fmt::format("{}, when {}, in a job of {}", fault, describe(fate), job.describe()));
    }
    SUCCEED();
  }

  RandomJob job;
  Outcome undisturbed;
};

}  // namespace

TEST_CASE("random jobs give the right bits or the first cause", "[jobs][seeds]") {
  std::optional<Baseline> baseline;
  for (const std::uint64_t seed : seeds_to_try(usual_seeds)) {
    // Catch2 prints this after a crash too.
    INFO(fmt::format("seed {0}; to replay it: scripts/soak 1 {0}", seed));
    if (!baseline || seed % seeds_a_job == 0) {
      baseline.emplace(seed / seeds_a_job);
    }
    baseline->require_sound(seed, baseline->draw_fate(seed));
  }
}

TEST_CASE("every rank dies in every way at every action in turn", "[jobs]") {
  std::size_t jobs = 0;
  std::uint64_t seed = 0;
  for (std::uint64_t job_seed = 0; jobs < jobs_with_every_death; ++job_seed) {
    // The smallest layout that has every kind of message.
    const RandomJob candidate(job_seed);
    const bool pages = candidate.keys.at("zero_optimization.stage") == "3";
    if (candidate.stages != 2 || candidate.ranks() != 4 || pages != (jobs % 2 == 1)) {
      continue;
    }
    ++jobs;
    const Baseline baseline(job_seed);
    for (const Death death : deaths) {
      for (int rank = 0; rank < candidate.ranks(); ++rank) {
        for (int action = 0; action < baseline.undisturbed.ranks[rank].actions(death); ++action) {
          baseline.require_sound(++seed, Fate{death, rank, action});
        }
      }
    }
  }
}

TEST_CASE("every rank is killed at every action of a move in turn", "[jobs]") {
  const std::string zero_stage = GENERATE("0", "1", "3");
  const auto suits = [&](const RandomJob& job) {
    return job.has_moves() && job.stages == 2 && job.ranks() == 4 &&
           job.keys.at("zero_optimization.stage") == zero_stage;
  };
  std::uint64_t seed = 0;
  while (!suits(RandomJob(seed))) {
    ++seed;
  }
  const Baseline baseline(seed);
  for (int rank = 0; rank < baseline.job.ranks(); ++rank) {
    for (const int action : baseline.undisturbed.ranks[rank].actions_of_moves) {
      baseline.require_sound(++seed, Fate{Death::killed, rank, action});
    }
  }
}

TEST_CASE("a seed fixes a run to the nanosecond, and another seed gives another", "[jobs]") {
  const Baseline baseline(GENERATE(range(0, 3)));
  const auto end_times = [&](std::uint64_t seed) {
    std::vector<Time::rep> times;
    const Outcome outcome = baseline.job.run(draw_conditions(seed), baseline.draw_fate(seed));
    times.reserve(outcome.ranks.size());
    for (const RankOutcome& rank : outcome.ranks) {
      times.push_back(rank.ended_at.count());
    }
    return times;
  };
  CHECK(end_times(1) == end_times(1));
  CHECK(end_times(1) != end_times(2));
}

TEST_CASE("the first 800 seeds draw every schedule, ZeRO stage and optimizer", "[jobs]") {
  std::map<std::string, std::set<std::string>> values;
  for (std::uint64_t seed = 0; seed < 800 / seeds_a_job; ++seed) {
    for (const auto& [key, value] : RandomJob(seed).keys) {
      values[key].insert(value);
    }
  }
  CHECK(values["headrace.schedule"].size() == headrace::testing::schedules.size());
  CHECK(values["zero_optimization.stage"].size() == 4);
  CHECK(values["zero_optimization.offload_param.device"].size() == 2);
  CHECK(values["optimizer.type"].size() == 3);
  CHECK(values["headrace.link_dtype"].size() == 2);
}
