#include "models/hugging_face/weights.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "base/hash.hpp"

namespace headrace::models {
namespace {

constexpr std::int64_t values_read_at_once = 1 << 16;

}  // namespace

Result<WeightFiles> WeightFiles::match(std::vector<SafetensorsReader> files,
                                       std::span<const spec::Parameter> parameters,
                                       const Spellings& spellings) {
  WeightFiles weights;
  weights.files_ = std::move(files);
  for (const spec::Parameter& parameter : parameters) {
    std::vector<Place> places = TRY(weights.locate(parameter, spellings(parameter.name)));
    weights.places_.push_back(std::move(places));
  }
  return weights;
}

Result<std::vector<WeightFiles::Place>> WeightFiles::locate(
    const spec::Parameter& parameter, std::span<const std::string> names) const {
  std::vector<Place> places;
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
      places.push_back({file, name});
    }
  }
  if (!places.empty()) {
    return places;
  }
  return fail(Code::file, "{}{} has no tensor `{}`", files_.front().path(),
              files_.size() > 1 ? ", like the other shards," : "", parameter.name);
}

const SafetensorsReader::Tensor& WeightFiles::tensor(std::size_t index) const {
  return tensor_at(places_[index].front());
}

const SafetensorsReader::Tensor& WeightFiles::tensor_at(const Place& place) const {
  return *files_[place.file].find(place.name);
}

Status WeightFiles::read_floats(const Place& place, std::int64_t first,
                                std::span<float> values) const {
  return files_[place.file].read_floats(tensor_at(place), first, values);
}

// Which of the two is meant cannot be known: `transformers` 4 ties them, and 5 does not.
Status WeightFiles::check_is_copy(const Place& copy, const Place& original) const {
  const std::int64_t elements = tensor_at(original).layout.elements();
  std::vector<float> copied;
  std::vector<float> values;
  for (std::int64_t first = 0; first < elements; first += values_read_at_once) {
    values.resize(std::min(values_read_at_once, elements - first));
    copied.resize(values.size());
    TRY(read_floats(original, first, values));
    TRY(read_floats(copy, first, copied));
    if (std::memcmp(values.data(), copied.data(), values.size() * sizeof(float)) != 0) {
      return fail(Code::file,
                  "{}: `{}` differs from `{}`, though they are one weight; remove one, or for a "
                  "head that was trained by itself, set `tie_word_embeddings` to false",
                  files_[copy.file].path(), copy.name, original.name);
    }
  }
  return {};
}

Status WeightFiles::check_copies(std::size_t index) const {
  for (const Place& copy : std::span(places_[index]).subspan(1)) {
    TRY(check_is_copy(copy, places_[index].front()));
  }
  return {};
}

Status WeightFiles::read_floats(std::size_t index, std::int64_t first,
                                std::span<float> values) const {
  return read_floats(places_[index].front(), first, values);
}

Status WeightFiles::read_as_stored(std::size_t index, std::span<std::byte> values) const {
  return files_[places_[index].front().file].read(tensor(index), 0, values);
}

// Checkpoints keep this, so it must not change.
Result<std::uint64_t> WeightFiles::fingerprint() const {
  std::uint64_t fingerprint = 0;
  std::vector<float> values;
  for (std::size_t index = 0; index < size(); ++index) {
    const std::int64_t elements = tensor(index).layout.elements();
    // A sum, unlike a chain, lets the processor mix many values at once.
    std::uint64_t sum = 0;
    for (std::int64_t first = 0; first < elements; first += values_read_at_once) {
      values.resize(std::min(values_read_at_once, elements - first));
      TRY(read_floats(places_[index].front(), first, values));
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
  for (const std::vector<Place>& places : places_) {
    for (const Place& place : places) {
      names.erase(place.name);
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace headrace::models
