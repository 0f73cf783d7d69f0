#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/result.hpp"
#include "schedule/footprint.hpp"

namespace headrace {

// Some memory that one rank draws on, as that rank finds it.
struct MemorySource {
  enum class Kind : std::uint8_t {
    stated_device,
    gpu,
    process,
    stated_host,
    machine,
    cgroup,
    disk
  };

  Kind kind = Kind::machine;
  std::uint64_t identity = 0;  // The same for all ranks that share it.
  int rank = 0;
  Store store = Store::device;
  double free = 0;
  double reserve = 0;  // A last resort, such as swap.
  double held = 0;     // What the rank has taken from it already, of all that it will need.
};

namespace wire {

[[nodiscard]] std::vector<std::uint8_t> encode_sources(std::span<const MemorySource> sources);
Result<std::vector<MemorySource>> decode_sources(std::span<const std::uint8_t> bytes);

}  // namespace wire
}  // namespace headrace
