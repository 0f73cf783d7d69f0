#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/graph/description.hpp"
#include "models/hugging_face/companions.hpp"
#include "models/hugging_face/weights.hpp"

namespace headrace::models {

// The files of a model's folder.
constexpr const char* config_file = "config.json";
constexpr const char* weights_file = "model.safetensors";

struct Model {
  Description description;
  std::optional<WeightFiles> weights;  // Without them, parameters start from the seed.

  // Of a model that was opened from a folder.
  std::optional<std::string> config;        // The config.json to save with the weights.
  std::optional<std::string> architecture;  // See headrace_model_architecture.
  std::vector<Companion> companions;
};

}  // namespace headrace::models
