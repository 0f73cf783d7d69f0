// Llama, and the families that differ from it only in their configs.
#pragma once

#include "models/hugging_face/family.hpp"

namespace headrace::models {

Result<BuiltModel> build_llama(const ConfigKeys& keys);
Result<BuiltModel> build_mistral(const ConfigKeys& keys);
Result<BuiltModel> build_qwen2(const ConfigKeys& keys);
Result<BuiltModel> build_qwen3(const ConfigKeys& keys);

}  // namespace headrace::models
