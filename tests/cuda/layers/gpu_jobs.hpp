// Jobs on the real engine whose stages share GPU 0.
#pragma once

#include <algorithm>
#include <iterator>

#include "cuda/layers/gpu.hpp"
#include "models/examples.hpp"

namespace headrace::testing {

inline Job on_gpu_0(Job job, bool is_narrow = false) {
  job.keys["headrace.device"] = "cuda";
  job.keys["headrace.device_index"] = "0";
  job.keys["bf16.enabled"] = is_narrow ? "true" : "false";
  return job;
}

inline void check_losses_near(const Trace& trace, const Trace& expected, bool is_narrow) {
  REQUIRE(trace.losses.size() == expected.losses.size());
  for (std::size_t step = 0; step < trace.losses.size(); ++step) {
    CHECK(trace.losses[step] == Approx(expected.losses[step]).epsilon(is_narrow ? 1e-2 : 1e-5));
  }
}

// After two steps, each waits only for its `copies` back to the CPU, and the layers allocate
// nothing.
inline void check_steady(const stand_in::Controls& controls, std::int64_t copies,
                         const std::function<void()>& step) {
  const auto counts_after_step = [&] {
    step();
    return controls.counts();
  };
  counts_after_step();
  std::vector counts{counts_after_step()};
  constexpr std::int64_t steps = 4;
  std::generate_n(std::back_inserter(counts), steps, counts_after_step);

  CHECK(counts.back().device_synchronizations == counts.front().device_synchronizations);
  // A copy waits, and then its stream is waited for.
  CHECK(counts.back().host_waits - counts.front().host_waits == 2 * copies * steps);
  CHECK(counts.back().pageable_copies - counts.front().pageable_copies == copies * steps);
  // The engine's pools still grow in a step whose streams run later than ever.
  CHECK(std::ranges::adjacent_find(counts, {}, &stand_in::Counts::allocations) != counts.end());
}

}  // namespace headrace::testing
