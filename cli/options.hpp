#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/resume/settings.hpp"

namespace headrace::cli {

enum class Task : std::uint8_t { train, evaluate };

// A config key and its value, and the flag from which they came.
struct KeyFlag {
  std::string flag;
  std::string key;
  std::string value;
};

// The flags of `train` and `eval`: the job's settings, and what holds for this run of it alone.
struct JobOptions : JobSettings {
  Task task = Task::train;
  std::optional<std::string> config_path;
  std::vector<KeyFlag> key_flags;  // Later ones win.

  std::string out = "out";
  bool resume = false;
  std::optional<std::string> resume_from;
  std::uint64_t request = 0;  // A hash of what was given, by which a repeated command is known.

  std::optional<std::string> handover;  // From the command's own launcher to its ranks.

  std::optional<std::string> checkpoint;
  bool random_weights = false;
  bool json = false;
};

}  // namespace headrace::cli
