#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "tensor/layout.hpp"

namespace headrace {

// What a job has counted in its closed windows, over all replicas.
struct History {
  std::int64_t steps = 0;
  std::int64_t updates = 0;  // Steps that were not skipped.
  std::int64_t micro_batches = 0;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
  std::int64_t last_window_micro_batches = 0;
  double last_micro_batch_weight = 0;
  std::int64_t overflows_since_update = 0;
};

// What tells a folder's best checkpoint.
struct LossRecord {
  std::vector<double> recent;             // Of the last steps, oldest first.
  std::map<std::string, double> ratings;  // Of earlier checkpoints, by name.
};

struct LossScaleState {
  double value = 1;
  std::int64_t hysteresis = 0;
  std::int64_t clean_steps = 0;
};

// Something that a host has set while training, and what the config or the graph said of it.
struct Control {
  double value = 0;
  double configured = 0;
};

using Controls = std::map<std::string, Control, std::less<>>;

// What a checkpoint's host had set, unless the job has been configured anew since.
inline std::optional<double> find_control(const Controls& controls, std::string_view name,
                                          double configured) {
  const auto found = controls.find(name);
  if (found == controls.end() || found->second.configured != configured) {
    return std::nullopt;
  }
  return found->second.value;
}

// All of a checkpoint but its tensors' elements.
struct Manifest {
  // Raised only by a change that an older reader would get wrong.
  static constexpr std::uint32_t version = 1;
  static constexpr std::int64_t max_piece_bytes = std::int64_t{16} << 20U;
  static constexpr std::size_t max_key_bytes = 2048;
  static constexpr std::int64_t max_blob_bytes = std::int64_t{64} << 20U;

  // Consecutive elements of a model-wide tensor.
  struct Piece {
    std::string key;
    Layout whole;
    std::int64_t offset = 0;
    std::int64_t length = 0;
    int shard = 0;
    std::uint64_t checksum = 0;
  };

  std::vector<Piece> pieces;
  History history;
  std::uint64_t seed = 0;
  std::optional<LossScaleState> loss_scale;  // If it was dynamic.
  std::vector<std::uint8_t> blob;
  LossRecord losses;
  std::map<std::string, std::string> attributes;  // The graph's.
  Controls controls;
};

namespace wire {

[[nodiscard]] std::vector<std::uint8_t> encode_manifest(const Manifest& contents);

// Fails with Code::mismatch for a later version, and otherwise with Code::file.
Result<Manifest> decode_manifest(std::span<const std::uint8_t> bytes);

}  // namespace wire
}  // namespace headrace
