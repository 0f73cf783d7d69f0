#pragma once

#include <headrace/engine.h>

#include <string>

#include "models/hugging_face/model.hpp"

namespace headrace::models {

// See headrace_model_save.
Status save(const Model& model, headrace_engine* engine, const std::string& folder);

}  // namespace headrace::models
