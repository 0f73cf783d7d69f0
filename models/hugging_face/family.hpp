// All that opening a folder needs to know of a family of models.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/graph/description.hpp"
#include "models/hugging_face/config.hpp"

namespace headrace::models {

// How the names in a folder's weights may differ from those of the model's parameters.
struct WeightNames {
  std::string optional_prefix;
  std::map<std::string, std::string> aliases;  // Another name under which one may be stored.
  std::vector<std::string> ignored;            // Shell patterns of tensors that may be left over.
};

// What a family makes of a config.
struct BuiltModel {
  Description description;
  std::string architecture;  // See headrace_model_architecture.
  WeightNames weight_names;
};

struct Family {
  const char* model_type;
  const char* class_name;  // In `transformers`.
  Result<BuiltModel> (*build)(const ConfigKeys& keys);
};

}  // namespace headrace::models
