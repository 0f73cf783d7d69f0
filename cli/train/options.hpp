#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/settings.hpp"

namespace headrace::cli {

enum class Command : std::uint8_t { train, evaluate };

// A config key and its value, and the flag from which they came.
struct KeyFlag {
  std::string flag;
  std::string key;
  std::string value;
};

// The flags of `train` and `eval`.
struct JobOptions : job::JobRequest {
  Command command = Command::train;
  std::optional<std::string> config_path;
  std::vector<KeyFlag> key_flags;  // Later ones win.

  std::optional<std::string> handover;  // From the command's own launcher to its ranks.

  std::optional<std::string> checkpoint;
  bool random_weights = false;
  bool json = false;
};

}  // namespace headrace::cli
