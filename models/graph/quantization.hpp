// The transform of a frozen model that holds its projections in fewer bits.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "models/graph/description.hpp"

namespace headrace::models {

// Checkpoints keep these names.
[[nodiscard]] const char* name_of(Quantization format);
Result<Quantization> quantization_named(std::string_view name);

[[nodiscard]] std::optional<Quantization> quantization_of(const Description& model);

// Quantizes each base weight that only linear operations read, all in one orientation, and that is
// no language model's head. Other matrices are held in f16 if `is_f16` says so of them and the
// kernels that read them can.
Result<Description> quantized(const Description& model, Quantization format,
                              const std::function<bool(ParameterId)>& is_f16);

}  // namespace headrace::models
