#pragma once

#include "models/hugging_face/family.hpp"

namespace headrace::models {

Result<BuiltModel> build_gpt2(const ConfigKeys& keys);

}  // namespace headrace::models
