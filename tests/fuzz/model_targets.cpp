// A Hugging Face model's folder and a PEFT adapter's, as one.
#include <fmt/ranges.h>

#include <sstream>

#include "folder_input.hpp"
#include "models/families/families.hpp"
#include "models/hugging_face/peft.hpp"
#include "targets.hpp"

namespace headrace::fuzz {
namespace {

class MemoryFile final : public ReadableFile {
 public:
  MemoryFile(std::string name, std::string contents)
      : name_(std::move(name)), contents_(std::move(contents)) {}

  [[nodiscard]] const std::string& path() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return contents_.size(); }

  Status read(std::uint64_t offset, std::span<std::byte> destination) const override {
    if (offset > size() || destination.size() > size() - offset) {
      return fail(Code::file, "{} is too short", name_);
    }
    const auto bytes = std::as_bytes(std::span(contents_));
    std::ranges::copy(bytes.subspan(offset, destination.size()), destination.begin());
    return {};
  }

 private:
  std::string name_;
  std::string contents_;
};

// The format has a target of its own. Here a file is lines of "NAME DTYPE ROWS [COLUMNS]", so that
// a changed name or shape still makes a sound file.
std::string safetensors_of(const std::string& listing) {
  constexpr std::uint64_t longest_side = 64;
  std::vector<std::string> entries;
  std::uint64_t end = 0;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    std::string dtype;
    words >> name >> dtype;
    std::vector<std::uint64_t> shape;
    std::uint64_t bytes = dtype.ends_with("16") ? 2 : 4;
    for (std::uint64_t side = 0; shape.size() < 2 && words >> side;) {
      bytes *= shape.emplace_back(std::min(side, longest_side));
    }
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  name, dtype, fmt::join(shape, ","), end, end + bytes));
    end += bytes;
  }
  const std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(end, '\1');
}

class MemoryFolder final : public models::Folder {
 public:
  explicit MemoryFolder(Files files) : files_(std::move(files)) {}

  void replace(const std::string& name, std::string contents) {
    files_[name] = std::move(contents);
  }

  [[nodiscard]] std::filesystem::path path() const override { return "model"; }
  [[nodiscard]] bool has(const std::string& name) const override { return files_.contains(name); }

  Result<std::vector<std::string>> names() const override {
    std::vector<std::string> all;
    all.reserve(files_.size());
    for (const auto& [name, contents] : files_) {
      all.push_back(name);
    }
    return all;
  }

  Result<std::unique_ptr<ReadableFile>> open(const std::string& name) const override {
    if (!has(name)) {
      return fail(Code::file, "there is no {}", name);
    }
    const std::string& text = files_.at(name);
    return std::make_unique<MemoryFile>(
        name, name.ends_with(".safetensors") ? safetensors_of(text) : text);
  }

 private:
  Files files_;
};

Result<models::Model> open_with_adapter(const MemoryFolder& folder) {
  models::Model model = TRY(models::open_model_to_read(folder, std::nullopt));
  if (folder.has(models::adapter_config_file)) {
    TRY(models::load_adapter(model, folder));
  }
  return model;
}

bool read_model(Input input) {
  MemoryFolder folder(files_in(input));
  const Result<models::Model> opened = open_with_adapter(folder);
  if (!opened.ok()) {
    return false;
  }
  const models::Model& model = opened.value();
  insist(model.description.check_finished().ok());
  insist(model.description.parameter_count() > 0);
  // A fingerprint reads every value.
  insist(!model.weights || model.weights->fingerprint().ok());

  // The configs that a job would save must describe the same model.
  folder.replace(models::config_file, model.config.value());
  if (model.lora) {
    insist(model.lora->weights.value().fingerprint().ok());
    folder.replace(models::adapter_config_file, model.lora->config);
  }
  const Result<models::Model> saved = open_with_adapter(folder);
  insist(saved.ok() && saved.value().architecture == model.architecture);
  return true;
}

}  // namespace

Target model_target() { return {"model", read_model}; }

}  // namespace headrace::fuzz
