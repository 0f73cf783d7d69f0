#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace headrace {

using Nanoseconds = std::int64_t;

// A stretch of time that one rank spent in one phase.
struct Span {
  std::uint8_t phase = 0;
  int chunk = -1;  // Negative, as is the micro-batch, in a phase that has none.
  std::int64_t micro_batch = -1;
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
};

struct Timing {
  Nanoseconds time = 0;             // A reading of the sender's clock.
  std::vector<Nanoseconds> totals;  // By timer.
  std::vector<Span> spans;
  std::string host;
  double cost = 0;                         // Of what it has computed, by the layers' estimates.
  std::map<int, std::int64_t> sent_bytes;  // By peer.
  Nanoseconds core_wait = 0;               // For which it was ready to run, and had no core.
};

namespace wire {

[[nodiscard]] std::vector<std::uint8_t> encode_timing(const Timing& contents);
Result<Timing> decode_timing(std::span<const std::uint8_t> bytes);

}  // namespace wire
}  // namespace headrace
