#pragma once

#include <headrace/engine.h>

#include <optional>
#include <string>

#include "models/hugging_face/model.hpp"

namespace headrace::models {

struct SaveFormat {
  static constexpr std::int64_t usual_shard_bytes = 5'000'000'000;

  std::optional<DType> dtype;  // By default, each parameter's in the file that it came from.
  std::int64_t shard_bytes = usual_shard_bytes;
};

// See headrace_model_save and headrace_model_save_adapter.
Status save(const Model& model, const SaveFormat& format, headrace_engine* engine,
            const std::string& folder);
Status save_adapter(const Model& model, const std::string& base_name, headrace_engine* engine,
                    const std::string& folder);

}  // namespace headrace::models
