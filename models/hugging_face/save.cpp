#include "models/hugging_face/save.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>

#include "base/directory.hpp"
#include "base/file.hpp"
#include "capi/entry/guard.hpp"
#include "tensor/host_memory.hpp"

namespace headrace::models {
namespace {

namespace fs = std::filesystem;
using capi::adopt;

constexpr int writing_rank = 0;

// Where to write a folder's files. A folder that is new is built under another name, so that it
// appears whole; one that exists may hold the user's other files, and is written in place.
class Destination {
 public:
  explicit Destination(const std::string& folder) : folder_(fs::path(folder).lexically_normal()) {
    if (!folder_.has_filename()) {
      folder_ = folder_.parent_path();
    }
  }
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;

  ~Destination() {
    if (staging_) {
      remove_tree(*staging_);
    }
  }

  Status prepare() {
    if (folder_.empty()) {
      return fail(Code::argument, "the folder's name is empty");
    }
    std::error_code error;
    if (fs::is_directory(folder_, error)) {
      return {};
    }
    staging_ = temporary_name(folder_);
    fs::create_directories(*staging_, error);
    return check(error);
  }

  [[nodiscard]] fs::path path() const { return staging_.value_or(folder_); }

  Status publish() const {
    std::error_code error;
    if (staging_) {
      fs::rename(*staging_, folder_, error);
    }
    return check(error);
  }

 private:
  Status check(std::error_code error) const {
    if (error) {
      return fail(Code::file, "cannot make the folder {}: {}", folder_.string(), error.message());
    }
    return {};
  }

  fs::path folder_;
  std::optional<fs::path> staging_;
};

Result<SafetensorsWriter> start_writing(const Description& model, Destination& destination) {
  std::vector<SafetensorsWriter::Tensor> tensors;
  for (const spec::Parameter& parameter : model.parameters()) {
    tensors.push_back({parameter.name, parameter.layout});
  }
  TRY(destination.prepare());
  return SafetensorsWriter::create(destination.path() / weights_file, tensors);
}

Status finish_writing(const Model& model, SafetensorsWriter weights,
                      const Destination& destination) {
  if (!model.config) {
    TRY(std::move(weights).commit());
    return destination.publish();
  }
  AtomicFile config = TRY(AtomicFile::create(destination.path() / config_file));
  TRY(config.write(std::as_bytes(std::span(*model.config))));
  for (const Companion& companion : model.companions) {
    TRY(copy_companion(companion, destination.path()));
  }
  // The weights go before the config, which by itself would pass for a new model.
  TRY(std::move(weights).commit());
  TRY(std::move(config).commit());
  return destination.publish();
}

Status write_if_finite(SafetensorsWriter& writer, const std::string& name,
                       std::span<const float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return fail(Code::overflow, "the model is not saved, since `{}` has values that are not finite",
                name);
  }
  return writer.write(std::as_bytes(values));
}

Status write_folder(const Model& model, headrace_engine* engine, const std::string& folder) {
  std::size_t largest = 0;
  for (const spec::Parameter& parameter : model.description.parameters()) {
    largest = std::max(largest, parameter.layout.bytes());
  }
  const Result<Buffer> memory = HostMemory().allocate(largest);
  if (!memory.ok()) {
    // There is nowhere to put what the others are about to send.
    headrace_error_free(headrace_engine_cancel(engine));
    return memory.error();
  }
  const std::span<float> room = memory.value().as<float>();

  // The other ranks go through every parameter whatever happens here, so this one must too.
  Destination destination(folder);
  Result<SafetensorsWriter> writer = start_writing(model.description, destination);
  Status written = writer.ok() ? Status() : writer.error();
  for (const auto& [name, layout, mean, deviation] : model.description.parameters()) {
    DLTensor view;
    headrace_tensor_wrap(room.data(), HEADRACE_DTYPE_F32,
                         static_cast<std::int32_t>(layout.shape().size()), layout.shape().data(),
                         &view);
    TRY(adopt(headrace_engine_fetch_parameter(engine, name.c_str(), writing_rank, &view)));
    if (written.ok()) {
      written = write_if_finite(writer.value(), name, room.first(layout.elements()));
    }
  }
  TRY(written);
  return finish_writing(model, std::move(writer).value(), destination);
}

}  // namespace

Status save(const Model& model, headrace_engine* engine, const std::string& folder) {
  if (headrace_engine_axis_index(engine, "stage") == 0 &&
      headrace_engine_axis_index(engine, "replica") == 0) {
    return write_folder(model, engine, folder);
  }
  for (const spec::Parameter& parameter : model.description.parameters()) {
    TRY(adopt(
        headrace_engine_fetch_parameter(engine, parameter.name.c_str(), writing_rank, nullptr)));
  }
  return {};
}

}  // namespace headrace::models
