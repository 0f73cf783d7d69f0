#include "models/hugging_face/first_values.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "models/graph/initialise.hpp"
#include "models/kernels/cpu/quantize.hpp"
#include "tensor/half.hpp"
#include "tensor/host_memory.hpp"

namespace headrace::models {
namespace {

// Gives a run of a parameter's values, in the order of its file.
using ReadRun = std::function<Status(std::int64_t first, std::span<float> values)>;

// The weights of some outputs, as [outputs, inputs].
Status read_outputs(const spec::Quantized& weight, const ReadRun& read, std::int64_t first,
                    std::span<float> values) {
  const std::int64_t inputs = weight.inputs();
  if (weight.is_transposed) {
    return read(first * inputs, values);
  }
  std::vector<float> column(values.size() / inputs);
  for (std::int64_t input = 0; input < inputs; ++input) {
    TRY(read(input * weight.outputs() + first, column));
    for (std::int64_t output = 0; output < std::ssize(column); ++output) {
      values[output * inputs + input] = column[output];
    }
  }
  return {};
}

Status quantize_in_pieces(const spec::Parameter& parameter, const ReadRun& read,
                          std::span<std::byte> memory, ThreadPool& pool) {
  const spec::Quantized& weight = *parameter.quantized;
  const QuantizedRows whole = weight.rows_in(memory.data());
  // So many rows are whole blocks, however long they are.
  const std::int64_t piece_rows = std::min(
      whole.rows, round_up(divide_rounding_up(values_quantized_at_once, whole.columns), nf4_block));
  const Buffer room = TRY(HostMemory().allocate(piece_rows * whole.columns * sizeof(float)));
  for (std::int64_t first = 0; first < whole.rows; first += piece_rows) {
    const QuantizedRows piece = whole.some_rows(first, std::min(piece_rows, whole.rows - first));
    const std::span<float> values = room.as<float>().first(piece.rows * piece.columns);
    TRY(read_outputs(weight, read, first, values));
    // No code stands for one, so it would pass for a weight.
    if (std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) > 0) {
      return fail(Code::overflow, "`{}` has values that are not finite, so it cannot be quantized",
                  parameter.name);
    }
    quantize(values, piece, pool);
  }
  return {};
}

template <typename Narrow>
Status narrow_in_pieces(const ReadRun& read, std::span<std::byte> memory) {
  const std::span narrow(reinterpret_cast<Narrow*>(memory.data()), memory.size() / sizeof(Narrow));
  std::vector<float> values;
  for (std::int64_t first = 0; first < std::ssize(narrow); first += std::ssize(values)) {
    values.resize(std::min(values_quantized_at_once, std::ssize(narrow) - first));
    TRY(read(first, values));
    std::ranges::transform(values, narrow.begin() + first,
                           [](float value) { return Narrow(value); });
  }
  return {};
}

}  // namespace

Status make_first_values(const Model& model, ParameterId id, std::uint64_t seed,
                         std::span<std::byte> values, ThreadPool& pool) {
  const spec::Parameter& parameter = model.description.parameters()[id];
  const bool is_adapter = id >= model.own_parameters().size();
  const std::optional<WeightFiles>& files = is_adapter ? model.lora->weights : model.weights;
  const std::size_t index = is_adapter ? id - model.lora->first_parameter : id;
  if (files) {
    TRY(files->check_copies(index));
  }
  const auto read = [&](std::int64_t first, std::span<float> run) -> Status {
    if (files) {
      return files->read_floats(index, first, run);
    }
    initialise(parameter, seed, run, pool, first);
    return {};
  };
  if (parameter.quantized) {
    return quantize_in_pieces(parameter, read, values, pool);
  }
  if (const DType dtype = parameter.layout.dtype(); dtype != DType::f32) {
    return files                  ? files->read_as_stored(index, values)
           : dtype == DType::bf16 ? narrow_in_pieces<BFloat16>(read, values)
                                  : narrow_in_pieces<Float16>(read, values);
  }
  return read(0, {reinterpret_cast<float*>(values.data()), values.size() / sizeof(float)});
}

}  // namespace headrace::models
