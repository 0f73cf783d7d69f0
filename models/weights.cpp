#include "models/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "base/hash.hpp"
#include "base/sizes.hpp"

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

void initialise(const spec::Parameter& parameter, std::uint64_t seed, std::span<float> values,
                ThreadPool& pool) {
  if (parameter.deviation == 0) {
    std::ranges::fill(values, parameter.mean);
    return;
  }
  constexpr std::size_t block = 1U << 16U;
  const std::uint64_t key = mix(seed, parameter.name);
  const auto blocks = static_cast<std::int64_t>(divide_rounding_up(values.size(), block));
  pool.run(blocks, [&](std::int64_t task, int /*thread*/) {
    const std::size_t first = static_cast<std::size_t>(task) * block;
    const std::size_t end = std::min(first + block, values.size());
    // Box and Muller's method makes two normal values from two uniform ones.
    for (std::size_t index = first; index < end; index += 2) {
      const std::uint64_t bits = mix(key, index);
      const float uniform = static_cast<float>((bits >> 32U) + 1) * 0x1p-32F;
      const float angle =
          static_cast<float>(bits & 0xffffffU) * (0x1p-23F * std::numbers::pi_v<float>);
      const float radius = parameter.deviation * std::sqrt(-2 * std::log(uniform));
      const float along = radius * std::cos(angle);
      const float across = radius * std::sin(angle);
      values[index] = parameter.mean + along;
      if (index + 1 < end) {
        values[index + 1] = parameter.mean + across;
      }
    }
  });
}

}  // namespace headrace::models
