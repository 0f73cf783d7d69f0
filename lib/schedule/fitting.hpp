// Finds the fastest plan whose memory fits. docs/fitting.md tells how.
#pragma once

#include <span>
#include <vector>

#include "schedule/footprint.hpp"
#include "schedule/planner.hpp"

namespace headrace {

// Some memory, and who draws on it.
struct MemoryLimit {
  struct Share {
    int stage = 0;
    Store store = Store::device;
    int ranks = 1;
  };

  // `stages` has a footprint for each.
  [[nodiscard]] double need(std::span<const Footprint> stages) const {
    double sum = 0;
    for (const Share& share : shares) {
      sum += share.ranks * stages[share.stage].peak(share.store);
    }
    return sum;
  }

  std::vector<Share> shares;
  double bytes = 0;
};

// The index of the limit that the need fills most. There must be one.
[[nodiscard]] std::size_t tightest_limit(std::span<const MemoryLimit> limits,
                                         std::span<const Footprint> stages);

enum class OpenSchedules : std::uint8_t { none, one_chunk_a_stage, all };

// The cuts are open if the request leaves them to the rule `cost`.
struct FitRequest {
  PlanRequest plan;
  MemoryModel model;
  std::vector<MemoryLimit> limits;
  OpenSchedules schedules = OpenSchedules::none;
  bool may_recompute = false;
  bool may_save_in_background = true;
};

struct Fit {
  Plan plan;
  std::vector<bool> is_recomputed;  // By layer.
  bool saves_in_background = false;
  std::vector<Footprint> stages;
  bool fits = false;
  bool is_usual = false;  // Whether it is the plan given, with nothing recomputed unasked.
};

// A plan as it stands, with nothing recomputed unasked. Its saves copy if there is room for that.
[[nodiscard]] Fit weigh_plan(const FitRequest& request, Plan plan);

// False if the state alone is too large, however it were divided among the stages. It is quick.
[[nodiscard]] bool could_fit(const FitRequest& request);

// The plan that strains the limits least, however slow. `usual` is what make_plan gives.
[[nodiscard]] Fit find_leanest(const FitRequest& request, const Plan& usual);

// The usual plan if it fits; or else the fastest that does; or else the leanest. The same request
// always gives the same answer, and the search has a fixed budget of work.
[[nodiscard]] Fit fit_plan(const FitRequest& request, const Plan& usual);

}  // namespace headrace
