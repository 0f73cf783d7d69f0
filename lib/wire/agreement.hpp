#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/result.hpp"

namespace headrace {

// Names and values that must be the same on every rank.
using Terms = std::vector<std::pair<std::string, std::string>>;

// What a replica's queue has for a run.
struct Supply {
  int replica = 0;
  int micro_batches = 0;
  bool exhausted = false;  // The end of the data comes right after them.
};

// What one rank, or several that agree, are about to do.
struct Proposal {
  int rank = 0;
  Terms terms;
  std::vector<Supply> supplies;
  std::optional<Error> refusal;  // Why it cannot go ahead.
};

// How far a rank has come in its schedule. The replicas of a stage count alike.
struct ActionPlace {
  std::int64_t run = 0;
  std::int64_t action = -1;

  auto operator<=>(const ActionPlace&) const = default;
};

// A collective that a host has called inside a work item.
struct Announcement {
  ActionPlace place;
  std::string call;

  bool operator==(const Announcement&) const = default;
};

namespace wire {

[[nodiscard]] std::vector<std::uint8_t> encode_proposal(const Proposal& proposal);
Result<Proposal> decode_proposal(std::span<const std::uint8_t> bytes);

[[nodiscard]] std::vector<std::uint8_t> encode_announcement(const Announcement& announcement);
Result<Announcement> decode_announcement(std::span<const std::uint8_t> bytes);

}  // namespace wire
}  // namespace headrace
