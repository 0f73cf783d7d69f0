#include "models/hugging_face/shard_writer.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/directory.hpp"

namespace headrace::models {

Result<ShardWriter> ShardWriter::create(const std::filesystem::path& path,
                                        std::span<const SafetensorsWriter::Tensor> tensors,
                                        std::int64_t shard_bytes) {
  ShardWriter writer;
  writer.path_ = path;
  std::vector<std::vector<SafetensorsWriter::Tensor>> shards(1);
  std::int64_t in_shard = 0;
  std::int64_t total = 0;
  for (const SafetensorsWriter::Tensor& tensor : tensors) {
    const auto bytes = static_cast<std::int64_t>(tensor.layout.bytes());
    if (in_shard > 0 && in_shard + bytes > shard_bytes) {
      shards.emplace_back();
      in_shard = 0;
    }
    shards.back().push_back(tensor);
    writer.shard_of_tensor_.push_back(shards.size() - 1);
    in_shard += bytes;
    total += bytes;
  }

  nlohmann::json index{{"metadata", {{"total_size", total}}}};
  for (const std::vector<SafetensorsWriter::Tensor>& shard : shards) {
    const std::string name =
        shards.size() == 1 ? path.filename().string()
                           : fmt::format("{}-{:05}-of-{:05}.safetensors", path.stem().string(),
                                         writer.names_.size() + 1, shards.size());
    SafetensorsWriter file = TRY(SafetensorsWriter::create(path.parent_path() / name, shard));
    writer.writers_.push_back(std::move(file));
    writer.names_.push_back(name);
    for (const SafetensorsWriter::Tensor& tensor : shard) {
      index["weight_map"][tensor.name] = name;
    }
  }
  writer.index_ = shards.size() == 1 ? "" : index.dump(2) + "\n";
  return writer;
}

Status ShardWriter::write(std::size_t index, std::span<const std::byte> bytes) {
  return writers_[shard_of_tensor_[index]].write(bytes);
}

Status ShardWriter::commit() && {
  std::filesystem::path index_path = path_;
  index_path += ".index.json";
  // Shards of two models must never pass for one, so the old index goes first.
  if (std::error_code ignored; !index_.empty()) {
    std::filesystem::remove(index_path, ignored);
  }
  for (SafetensorsWriter& writer : writers_) {
    TRY(std::move(writer).commit());
  }
  if (!index_.empty()) {
    AtomicFile index = TRY(AtomicFile::create(index_path));
    TRY(index.write(std::as_bytes(std::span(index_))));
    TRY(std::move(index).commit());
    names_.push_back(index_path.filename());
  }
  remove_replaced();
  return {};
}

void ShardWriter::remove_replaced() const {
  const std::string pattern =
      path_.stem().string() + "@(.safetensors.index.json|?(-+([0-9])-of-+([0-9])).safetensors)";
  std::error_code ignored;
  for (const std::filesystem::path& file : list_directory(path_.parent_path(), ignored)) {
    const std::string name = file.filename();
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH) == 0 &&
        std::ranges::find(names_, name) == names_.end()) {
      std::filesystem::remove(file, ignored);
    }
  }
}

}  // namespace headrace::models
