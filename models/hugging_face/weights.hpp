#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "models/graph/description.hpp"
#include "tensor/safetensors.hpp"

namespace headrace::models {

// Safetensors files that are known to hold every parameter of one model.
class WeightFiles {
 public:
  // The names under which a parameter may be stored, best first.
  using Spellings = std::function<std::vector<std::string>(const std::string& name)>;

  static Result<WeightFiles> match(std::vector<SafetensorsReader> files, const Description& model,
                                   const Spellings& spellings);

  Status read(ParameterId id, std::span<float> values) const;

  // See headrace_model_fingerprint.
  Result<std::uint64_t> fingerprint(const Description& model) const;

  // The names of the tensors in the files that no parameter is read from.
  [[nodiscard]] std::vector<std::string> unused() const;

 private:
  struct Place {
    std::size_t file;
    std::string name;
  };

  Result<Place> locate(const spec::Parameter& parameter, std::span<const std::string> names) const;

  std::vector<SafetensorsReader> files_;
  std::vector<Place> places_;  // By ParameterId.
};

}  // namespace headrace::models
