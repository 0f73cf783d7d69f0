#include "models/hugging_face/weights.hpp"

#include <bit>
#include <set>

#include "base/hash.hpp"

namespace headrace::models {

Result<WeightFiles> WeightFiles::match(std::vector<SafetensorsReader> files,
                                       const Description& model, const Spellings& spellings) {
  WeightFiles weights;
  weights.files_ = std::move(files);
  for (const spec::Parameter& parameter : model.parameters()) {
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

Status WeightFiles::read(ParameterId id, std::span<float> values) const {
  const SafetensorsReader& file = files_[places_[id].file];
  return file.read_floats(*file.find(places_[id].name), values);
}

// Checkpoints keep this, so it must not change.
Result<std::uint64_t> WeightFiles::fingerprint(const Description& model) const {
  std::uint64_t fingerprint = 0;
  std::vector<float> values;
  for (ParameterId id = 0; id < places_.size(); ++id) {
    values.resize(model.parameters()[id].layout.elements());
    TRY(read(id, values));
    // A sum, unlike a chain, lets the processor mix many values at once.
    std::uint64_t sum = 0;
    for (std::uint64_t index = 0; index < values.size(); ++index) {
      sum += mix(0, (index << 32U) | std::bit_cast<std::uint32_t>(values[index]));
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
