#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "models/graph/description.hpp"
#include "tensor/safetensors.hpp"

namespace headrace::models {

// Safetensors files that are known to hold every one of some parameters, which are known here by
// their index.
class WeightFiles {
 public:
  // The names under which a parameter may be stored, best first. Any others hold copies of it.
  using Spellings = std::function<std::vector<std::string>(const std::string& name)>;

  static Result<WeightFiles> match(std::vector<SafetensorsReader> files,
                                   std::span<const spec::Parameter> parameters,
                                   const Spellings& spellings);

  [[nodiscard]] std::size_t size() const { return places_.size(); }
  [[nodiscard]] DType dtype(std::size_t index) const { return tensor(index).layout.dtype(); }

  // Fails if a copy of the parameter has other values.
  Status check_copies(std::size_t index) const;

  // Its values from `first` on, or all of them in the file's own dtype.
  Status read_floats(std::size_t index, std::int64_t first, std::span<float> values) const;
  Status read_as_stored(std::size_t index, std::span<std::byte> values) const;

  // See headrace_model_fingerprint.
  Result<std::uint64_t> fingerprint() const;

  // The names of the tensors in the files that no parameter is read from.
  [[nodiscard]] std::vector<std::string> unused() const;

 private:
  struct Place {
    std::size_t file;
    std::string name;
  };

  [[nodiscard]] const SafetensorsReader::Tensor& tensor(std::size_t index) const;
  [[nodiscard]] const SafetensorsReader::Tensor& tensor_at(const Place& place) const;
  Result<std::vector<Place>> locate(const spec::Parameter& parameter,
                                    std::span<const std::string> names) const;
  Status read_floats(const Place& place, std::int64_t first, std::span<float> values) const;
  Status check_is_copy(const Place& copy, const Place& original) const;

  std::vector<SafetensorsReader> files_;
  std::vector<std::vector<Place>> places_;  // Each parameter is read from the first of its own.
};

}  // namespace headrace::models
