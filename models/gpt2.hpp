#pragma once

#include <optional>
#include <string>

#include "models/model.hpp"

namespace headrace::models {

// Reads a Hugging Face GPT-2 folder's config.json, and the headers of its weights if it has any.
// `config_text` stands in for that file.
Result<Model> open_gpt2(const std::string& folder,
                        const std::optional<std::string>& config_text = std::nullopt);

}  // namespace headrace::models
