#include "models/hugging_face/weights.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "base/hash.hpp"

namespace headrace::models {

Result<WeightFiles> WeightFiles::match(std::vector<SafetensorsReader> files,
                                       std::span<const spec::Parameter> parameters,
                                       const Spellings& spellings) {
  WeightFiles weights;
  weights.files_ = std::move(files);
  for (const spec::Parameter& parameter : parameters) {
    Place place = TRY(weights.locate(parameter, spellings(parameter.name)));
    weights.places_.push_back(std::move(place));
  }
  return weights;
}

Result<WeightFiles::Place> WeightFiles::locate(const spec::Parameter& parameter,
                                               std::span<const std::string> names) const {
  for (const std::string& name : names) {
    for (std::size_t file = 0; file < files_.size(); ++file) {
      const SafetensorsReader::Tensor* tensor = files_[file].find(name);
      if (tensor == nullptr) {
        continue;
      }
      if (!is_trainable(tensor->layout.dtype()) ||
          tensor->layout.with_dtype(DType::f32) != parameter.layout) {
        return fail(
            Code::file, "{}: `{}` is {}, but the model needs {}, or the same in f16 or bf16",
            files_[file].path(), name, to_string(tensor->layout), to_string(parameter.layout));
      }
      return Place{file, name};
    }
  }
  return fail(Code::file, "{}{} has no tensor `{}`", files_.front().path(),
              files_.size() > 1 ? ", like the other shards," : "", parameter.name);
}

const SafetensorsReader::Tensor& WeightFiles::tensor(std::size_t index) const {
  return *files_[places_[index].file].find(places_[index].name);
}

Status WeightFiles::read(std::size_t index, DType dtype, std::span<std::byte> values) const {
  const SafetensorsReader& file = files_[places_[index].file];
  if (dtype != DType::f32) {
    return file.read(tensor(index), 0, values);
  }
  return file.read_floats(tensor(index), 0,
                          {reinterpret_cast<float*>(values.data()), values.size() / sizeof(float)});
}

// Checkpoints keep this, so it must not change.
Result<std::uint64_t> WeightFiles::fingerprint() const {
  constexpr std::int64_t block = 1 << 16;
  std::uint64_t fingerprint = 0;
  std::vector<float> values;
  for (std::size_t index = 0; index < size(); ++index) {
    const std::int64_t elements = tensor(index).layout.elements();
    // A sum, unlike a chain, lets the processor mix many values at once.
    std::uint64_t sum = 0;
    for (std::int64_t first = 0; first < elements; first += block) {
      values.resize(std::min(block, elements - first));
      TRY(files_[places_[index].file].read_floats(tensor(index), first, values));
      auto place = static_cast<std::uint64_t>(first);
      for (const float value : values) {
        sum += mix(0, (place++ << 32U) | std::bit_cast<std::uint32_t>(value));
      }
    }
    fingerprint = mix(fingerprint, sum);
  }
  return fingerprint;
}

std::vector<std::string> WeightFiles::unused() const {
  std::set<std::string> names;
  for (const SafetensorsReader& file : files_) {
    for (const auto& [name, tensor] : file.tensors()) {
      names.insert(name);
    }
  }
  for (const Place& place : places_) {
    names.erase(place.name);
  }
  return {names.begin(), names.end()};
}

}  // namespace headrace::models
