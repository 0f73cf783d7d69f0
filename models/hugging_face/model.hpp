#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/graph/lora.hpp"
#include "models/hugging_face/companions.hpp"
#include "models/hugging_face/weights.hpp"

namespace headrace::models {

// The files of a model's folder.
constexpr const char* config_file = "config.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* shard_index_file = "model.safetensors.index.json";

// A model's LoRA, whose parameters come last in its description.
struct Adaptation {
  std::vector<Adapter> adapters;
  ParameterId first_parameter = 0;
  double scale = 1;
  std::string config;                  // The adapter_config.json to save.
  std::optional<WeightFiles> weights;  // Without them, it starts from the seed.
};

struct Model {
  Description description;
  std::optional<WeightFiles> weights;  // Without them, parameters start from the seed.
  std::optional<Adaptation> lora;

  // Of a model that was opened from a folder.
  std::string folder;
  std::optional<std::string> config;        // The config.json to save with the weights.
  std::optional<std::string> architecture;  // See headrace_model_architecture.
  std::vector<Companion> companions;
  std::vector<std::int64_t> end_tokens;
  DType named_dtype = DType::f32;  // By its config.json.

  // Without those of its adapters.
  [[nodiscard]] std::span<const spec::Parameter> own_parameters() const {
    const std::span<const spec::Parameter> all = description.parameters();
    return lora ? all.first(lora->first_parameter) : all;
  }

  [[nodiscard]] bool is_frozen() const { return description.parameters().front().is_base; }

  // Whether it is one of its own parameters, and has this dtype in its file, or would have in one.
  [[nodiscard]] bool is_stored_as(ParameterId id, DType dtype) const {
    return id < own_parameters().size() && (weights ? weights->dtype(id) : named_dtype) == dtype;
  }

  [[nodiscard]] Description frozen_description() const {
    const auto is_bf16 = [&](ParameterId id) { return is_stored_as(id, DType::bf16); };
    return is_frozen() ? description : frozen(description, is_bf16);
  }
};

}  // namespace headrace::models
