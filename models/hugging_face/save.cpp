#include "models/hugging_face/save.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/hash.hpp"
#include "capi/entry/guard.hpp"
#include "models/hugging_face/destination.hpp"
#include "models/hugging_face/peft.hpp"
#include "models/hugging_face/rounding.hpp"
#include "models/hugging_face/shard_writer.hpp"
#include "models/kernels/cpu/host_pass.hpp"
#include "tensor/half.hpp"
#include "tensor/host_memory.hpp"

namespace headrace::models {
namespace {

using capi::adopt;

constexpr int writing_rank = 0;

// A tensor of the files, and what it is made of.
struct SavedTensor {
  SafetensorsWriter::Tensor stored;
  ParameterId parameter = 0;
  const Adapter* merged = nullptr;
};

// Elements of a parameter as the engine holds it.
struct Fetch {
  ParameterId parameter = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

// Some rows of a saved tensor, and what to fetch for them: its own elements, and for the first rows
// the whole of its adapter.
struct SavedPart {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::vector<Fetch> fetches;
};

// An embedding can be much of what a rank holds, so none is fetched whole. A quantized weight is,
// since its rows do not lie together.
std::vector<SavedPart> parts_of(const SavedTensor& tensor,
                                std::span<const spec::Parameter> parameters) {
  constexpr std::int64_t part_elements = 1 << 20;
  const auto whole = [&](ParameterId id) { return Fetch{id, 0, parameters[id].layout.elements()}; };
  const spec::Parameter& parameter = parameters[tensor.parameter];
  const std::int64_t width = parameter.plain_layout().shape().back();
  const std::int64_t rows = parameter.plain_layout().elements() / width;
  const std::int64_t step =
      parameter.quantized ? rows : std::max<std::int64_t>(part_elements / width, 1);
  std::vector<SavedPart> parts;
  for (std::int64_t row = 0; row < rows; row += step) {
    const std::int64_t count = std::min(step, rows - row);
    parts.push_back({row,
                     count,
                     {parameter.quantized ? whole(tensor.parameter)
                                          : Fetch{tensor.parameter, row * width, count * width}}});
  }
  if (tensor.merged != nullptr) {
    parts.front().fetches.push_back(whole(tensor.merged->a));
    parts.front().fetches.push_back(whole(tensor.merged->b));
  }
  return parts;
}

// `room` is null on all but the writing rank.
Status fetch_into(void* room, const Fetch& fetch, std::span<const spec::Parameter> parameters,
                  headrace_engine* engine) {
  const spec::Parameter& parameter = parameters[fetch.parameter];
  DLTensor view;
  headrace_tensor_wrap(room, static_cast<headrace_dtype>(parameter.layout.dtype()), 1, &fetch.count,
                       &view);
  return adopt(headrace_engine_fetch_elements(engine, parameter.name.c_str(), fetch.first,
                                              fetch.count, writing_rank,
                                              room == nullptr ? nullptr : &view));
}

struct FolderContents {
  const char* weights_name;
  std::vector<SavedTensor> tensors;
  std::int64_t shard_bytes = std::numeric_limits<std::int64_t>::max();
  const char* config_name;
  std::optional<nlohmann::json> config;
};

// Adds to one stored row of a weight its part of scale * B * A, which is [outputs, inputs].
void merge_into_row(const Adapter& adapter, float scale, std::int64_t rank,
                    std::span<const float> a, std::span<const float> b, std::int64_t row,
                    std::span<float> values) {
  const std::int64_t inputs = std::ssize(a) / rank;
  std::vector<float> update(values.size());
  for (std::int64_t term = 0; term < rank; ++term) {
    const float factor = adapter.is_transposed ? b[row * rank + term] : a[term * inputs + row];
    const float* others = adapter.is_transposed ? &a[term * inputs] : &b[term];
    const std::int64_t step = adapter.is_transposed ? 1 : rank;
    for (std::int64_t column = 0; column < std::ssize(update); ++column) {
      update[column] += factor * others[column * step];
    }
  }
  for (std::size_t column = 0; column < values.size(); ++column) {
    values[column] += scale * update[column];
  }
}

// Some rows of a parameter as its file has them, from the engine's form of a part of it.
void widen_rows(const spec::Parameter& parameter, const Buffer& held, std::int64_t first_row,
                Matrix rows) {
  const SimdKernels& simd = best_kernels();
  if (!parameter.quantized) {
    const Rows all =
        Rows::dense(held.data(), first_row + rows.rows, rows.columns, parameter.layout.dtype());
    cpu::copy_as_floats(simd, all.some_rows(first_row, rows.rows), rows);
  } else if (const QuantizedRows codes = parameter.quantized->rows_in(held.data());
             parameter.quantized->is_transposed) {
    simd.expand(codes.some_rows(first_row, rows.rows), rows);
  } else {
    simd.expand_transposed(codes.some_columns(first_row, rows.rows), rows);
  }
}

// Rank 0's part: it fetches a part of a tensor at a time, and writes it row by row.
class FolderWriter {
 public:
  FolderWriter(const Model& model, const FolderContents& contents, headrace_engine* engine)
      : model_(model),
        parameters_(model.description.parameters()),
        contents_(contents),
        engine_(engine) {}

  Status write(const std::string& folder) {
    if (Status made = make_room(); !made.ok()) {
      // There is nowhere to put what the others are about to send.
      headrace_error_free(headrace_engine_cancel(engine_));
      return made;
    }
    // The other ranks go through every parameter whatever happens here, so this one must too.
    Destination destination(folder);
    Result<ShardWriter> writer = start(destination);
    Status written = writer.ok() ? Status() : writer.error();
    for (std::size_t index = 0; index < contents_.tensors.size(); ++index) {
      for (const SavedPart& part : parts_of(contents_.tensors[index], parameters_)) {
        for (std::size_t room = 0; room < part.fetches.size(); ++room) {
          TRY(fetch_into(rooms_[room].data(), part.fetches[room], parameters_, engine_));
        }
        if (written.ok()) {
          written = write_part(writer.value(), index, part);
        }
      }
    }
    TRY(written);
    return finish(std::move(writer).value(), destination);
  }

 private:
  Status make_room() {
    std::array<std::size_t, 3> largest{};
    for (const SavedTensor& tensor : contents_.tensors) {
      const std::vector<Fetch> fetches = parts_of(tensor, parameters_).front().fetches;
      for (std::size_t room = 0; room < fetches.size(); ++room) {
        const DType dtype = parameters_[fetches[room].parameter].layout.dtype();
        largest.at(room) = std::max(largest.at(room), fetches[room].count * size_of(dtype));
      }
    }
    for (const std::size_t bytes : largest) {
      rooms_.push_back(TRY(HostMemory().allocate(bytes)));
    }
    return {};
  }

  Result<ShardWriter> start(Destination& destination) const {
    std::vector<SafetensorsWriter::Tensor> tensors;
    std::ranges::transform(contents_.tensors, std::back_inserter(tensors), &SavedTensor::stored);
    TRY(destination.prepare());
    return ShardWriter::create(destination.path() / contents_.weights_name, tensors,
                               contents_.shard_bytes);
  }

  Status write_part(ShardWriter& writer, std::size_t index, const SavedPart& part) const {
    constexpr std::int64_t values_at_once = 1 << 18;
    const SavedTensor& tensor = contents_.tensors[index];
    const spec::Parameter& parameter = parameters_[tensor.parameter];
    const Layout& layout = parameter.plain_layout();
    const std::int64_t width = layout.shape().back();
    const std::int64_t piece = std::max<std::int64_t>(values_at_once / width, 1) * width;
    std::vector<float> values;
    const std::int64_t end = (part.first_row + part.rows) * width;
    for (std::int64_t first = part.first_row * width; first < end; first += piece) {
      values.resize(std::min(piece, end - first));
      widen_rows(parameter, rooms_[0], first / width - part.first_row,
                 Matrix::dense(values.data(), std::ssize(values) / width, width));
      if (tensor.merged != nullptr) {
        merge(*tensor.merged, first / width, width, values);
      }
      const DType dtype = tensor.stored.layout.dtype();
      TRY(dtype == DType::bf16  ? write_as(writer, index, narrow<BFloat16>(tensor, first, values))
          : dtype == DType::f16 ? write_as(writer, index, narrow<Float16>(tensor, first, values))
                                : write_as(writer, index, values));
    }
    return {};
  }

  void merge(const Adapter& adapter, std::int64_t first_row, std::int64_t width,
             std::span<float> values) const {
    const Layout& a = parameters_[adapter.a].layout;
    for (std::int64_t row = 0; row * width < std::ssize(values); ++row) {
      merge_into_row(adapter, static_cast<float>(model_.lora->scale), a.shape()[0],
                     rooms_[1].as<float>().first(a.elements()), rooms_[2].as<float>(),
                     first_row + row, values.subspan(row * width, width));
    }
  }

  // Fine-tuning moves most weights by less than half a step of bf16. For one that began in 16 bits,
  // the nearest value would then be its first, and much of what was learned would be lost. A
  // quantized weight's values lie anywhere between the steps.
  template <typename Narrow>
  [[nodiscard]] std::vector<Narrow> narrow(const SavedTensor& tensor, std::int64_t first,
                                           std::span<const float> values) const {
    if (!model_.weights || model_.weights->dtype(tensor.parameter) == DType::f32 ||
        parameters_[tensor.parameter].quantized) {
      return std::vector<Narrow>(values.begin(), values.end());
    }
    std::vector<Narrow> rounded;
    rounded.reserve(values.size());
    const std::uint64_t key = mix(0, tensor.stored.name);
    auto place = static_cast<std::uint64_t>(first);
    for (const float value : values) {
      // With the value in it, each of several fine-tunings in a row has luck of its own.
      const std::uint64_t draw = (place++ << 32U) | std::bit_cast<std::uint32_t>(value);
      rounded.push_back(round_stochastically<Narrow>(value, mix(key, draw)));
    }
    return rounded;
  }

  template <typename Stored>
  Status write_as(ShardWriter& writer, std::size_t index, const std::vector<Stored>& stored) const {
    if (!std::ranges::all_of(
            stored, [](Stored value) { return std::isfinite(static_cast<float>(value)); })) {
      const SafetensorsWriter::Tensor& tensor = contents_.tensors[index].stored;
      return fail(Code::overflow,
                  "the model is not saved, since `{}` has values that are not finite in {}",
                  tensor.name, to_string(tensor.layout.dtype()));
    }
    return writer.write(index, std::as_bytes(std::span(stored)));
  }

  Status finish(ShardWriter weights, const Destination& destination) const {
    if (!contents_.config) {
      TRY(std::move(weights).commit());
      return destination.publish();
    }
    const std::string text =
        contents_.config->dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
    AtomicFile config = TRY(AtomicFile::create(destination.path() / contents_.config_name));
    TRY(config.write(std::as_bytes(std::span(text))));
    for (const Companion& companion : model_.companions) {
      TRY(copy_companion(companion, destination.path()));
    }
    // The weights go before the config, which by itself would pass for a new model.
    TRY(std::move(weights).commit());
    TRY(std::move(config).commit());
    return destination.publish();
  }

  const Model& model_;
  std::span<const spec::Parameter> parameters_;
  const FolderContents& contents_;
  headrace_engine* engine_;
  std::vector<Buffer> rooms_;  // For a part's fetches, in their order.
};

Status save_folder(const Model& model, const FolderContents& contents, headrace_engine* engine,
                   const std::string& folder) {
  if (headrace_engine_axis_index(engine, "stage") == 0 &&
      headrace_engine_axis_index(engine, "replica") == 0) {
    return FolderWriter(model, contents, engine).write(folder);
  }
  for (const SavedTensor& tensor : contents.tensors) {
    for (const SavedPart& part : parts_of(tensor, model.description.parameters())) {
      for (const Fetch& fetch : part.fetches) {
        TRY(fetch_into(nullptr, fetch, model.description.parameters(), engine));
      }
    }
  }
  return {};
}

// `transformers` loads a model in the dtype that its config names.
nlohmann::json config_with_dtype(const std::string& text, DType dtype) {
  nlohmann::json config = nlohmann::json::parse(text);
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) {
      config[key] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
    }
  }
  return config;
}

}  // namespace

Status save(const Model& model, const SaveFormat& format, headrace_engine* engine,
            const std::string& folder) {
  FolderContents contents{
      .weights_name = weights_file, .shard_bytes = format.shard_bytes, .config_name = config_file};
  for (const spec::Parameter& parameter : model.own_parameters()) {
    const ParameterId id = contents.tensors.size();
    const DType dtype =
        format.dtype.value_or(model.weights ? model.weights->dtype(id) : DType::f32);
    contents.tensors.push_back({{parameter.name, parameter.plain_layout().with_dtype(dtype)}, id});
  }
  if (model.lora) {
    for (const Adapter& adapter : model.lora->adapters) {
      contents.tensors[adapter.weight].merged = &adapter;
    }
  }
  if (model.config) {
    contents.config =
        config_with_dtype(*model.config, contents.tensors.front().stored.layout.dtype());
  }
  return save_folder(model, contents, engine, folder);
}

Status save_adapter(const Model& model, const std::string& base_name, headrace_engine* engine,
                    const std::string& folder) {
  FolderContents contents{.weights_name = adapter_weights_file, .config_name = adapter_config_file};
  contents.config = nlohmann::json::parse(model.lora->config);
  (*contents.config)["base_model_name_or_path"] = base_name;
  const std::span<const spec::Parameter> parameters = model.description.parameters();
  for (ParameterId id = model.lora->first_parameter; id < parameters.size(); ++id) {
    contents.tensors.push_back(
        {{std::string(adapter_prefix) + parameters[id].name, parameters[id].layout}, id});
  }
  return save_folder(model, contents, engine, folder);
}

}  // namespace headrace::models
