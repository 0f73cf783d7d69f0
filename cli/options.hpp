#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headrace::cli {

enum class Task : std::uint8_t { train, evaluate };

// A config key and its value, and the flag from which they came.
struct Setting {
  std::string flag;
  std::string key;
  std::string value;
};

// The flags of `train` and `eval`.
struct JobOptions {
  Task task = Task::train;
  std::string model;
  std::string data;
  std::optional<std::string> data_format;
  std::optional<std::int64_t> sequence_length;
  std::optional<std::string> config;
  std::vector<Setting> settings;  // Later ones win.

  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  bool in_order = false;
  std::optional<std::string> evaluation_data;
  std::optional<std::int64_t> evaluate_every;
  std::string out = "out";
  std::optional<std::int64_t> save_every;
  bool resume = false;
  std::int64_t max_restarts = 0;

  std::optional<std::string> checkpoint;
  bool random_weights = false;
  bool json = false;
};

}  // namespace headrace::cli
