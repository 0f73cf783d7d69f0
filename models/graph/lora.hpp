// Transforms of a finished model: freezing it, and LoRA.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "models/graph/description.hpp"

namespace headrace::models {

// The model's parameters, in which a matrix has a dtype of 16 bits if `is_narrow` says so of it and
// the kernels that read it can.
[[nodiscard]] std::vector<spec::Parameter> narrowed_parameters(
    const Description& model, DType dtype, const std::function<bool(ParameterId)>& is_narrow);

// Makes every parameter a base weight, and narrows them to bf16.
[[nodiscard]] Description frozen(const Description& model,
                                 const std::function<bool(ParameterId)>& is_narrow);

struct Lora {
  std::int64_t rank = 0;
  double scale = 1;
  double dropout = 0;
  std::set<std::string> modules;  // The names of the linear operations to adapt.
};

// One linear operation's adapter. Its result gains scale * B * A * dropout(x).
struct Adapter {
  ParameterId weight;  // The operation's own.
  bool is_transposed;  // As the operation's.
  ParameterId a;       // [rank, inputs]
  ParameterId b;       // [outputs, rank]
};

struct AdaptedModel {
  Description description;  // The adapters' parameters follow the model's own.
  std::vector<Adapter> adapters;
};

// The names of the linear operations that can take an adapter: all but a language model's head.
[[nodiscard]] std::set<std::string> adaptable_modules(const Description& model);

// The last parts of some modules' names, such as "q_proj".
[[nodiscard]] std::set<std::string> kinds_of(const std::set<std::string>& modules);

// The adaptable modules that are called by one of `targets`, or end with a dot and one. None means
// all.
Result<std::set<std::string>> modules_named(const Description& model,
                                            std::span<const std::string> targets);

Result<AdaptedModel> with_lora(const Description& model, const Lora& lora);

}  // namespace headrace::models
