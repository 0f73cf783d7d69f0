// Jobs that a seed draws, and what becomes of them on a simulated network.
#pragma once

#include <array>

#include "engine/harness/rank.hpp"
#include "simulation/network.hpp"

namespace headrace::simulation {

enum class Death : std::uint8_t { killed, frozen, leaves, fails };
inline constexpr std::array deaths = {Death::killed, Death::frozen, Death::leaves, Death::fails};

// A host leaves or fails at one of its own actions: a work item, or a call between runs. A rank is
// killed or frozen at those and at every send and receive.
struct Fate {
  Death death = Death::killed;
  int rank = 0;
  int action = 0;
};

struct RankOutcome {
  [[nodiscard]] int actions(Death death) const;

  std::vector<std::uint64_t> digests;  // Of each run's result, and the parameters after it.
  testing::Failure failure;
  Time ended_at{};
  int host_actions = 0;
  int transfers = 0;
  std::vector<int> actions_of_moves;  // Those at which a rank can be killed.
  testing::NamedFloats parameters;    // At the end.
};

struct Outcome {
  std::vector<RankOutcome> ranks;
  std::optional<Time> death_at;
  bool died_before_last_barrier = false;
};

struct RandomJob {
  enum class LayerKind : std::uint8_t { multiplies, dense, sparse, attaches, averages };

  struct LayerPlan {
    LayerKind kind = LayerKind::multiplies;
    int parameter = 0;  // Layers of one kind with the same number are tied.
    bool splits = false;
  };

  struct RunPlan {
    bool evaluates = false;
    std::int32_t boundary = HEADRACE_BOUNDARY_AUTOMATIC;
    std::uint32_t flags = 0;
    int limit = 1;
    const char* axis = nullptr;  // Of the collectives after it. Null for all ranks.
    bool has_collectives = false;
    std::optional<std::uint64_t> move;  // Seeds the cuts to which layers move after it.
  };

  explicit RandomJob(std::uint64_t seed);

  [[nodiscard]] int ranks() const { return stages * static_cast<int>(supplies.size()); }
  [[nodiscard]] std::string describe() const;

  // If so, its bits depend on its cuts.
  [[nodiscard]] bool rounds_on_links() const;

  [[nodiscard]] bool has_moves() const;
  [[nodiscard]] RandomJob without_moves() const;

  // Throws if an engine misuses a buffer.
  [[nodiscard]] Outcome run(const Conditions& conditions, std::optional<Fate> fate = {}) const;

  int stages = 1;
  testing::Keys keys;
  std::vector<LayerPlan> layers;
  std::vector<RunPlan> runs;
  std::vector<std::vector<testing::Batch>> supplies;  // By replica. The end of data follows.

  // If set, it saves after each step and loads at the end. See Folders for the bits.
  std::optional<std::uint64_t> ranks_lacking_folder;
};

Conditions draw_conditions(std::uint64_t seed);

// What is wrong with an outcome, given that of the same job undisturbed; empty if nothing is.
std::string find_fault(const Outcome& outcome, const Outcome& undisturbed,
                       std::optional<Fate> fate);

}  // namespace headrace::simulation
