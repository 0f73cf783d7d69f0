#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tensor/safetensors.hpp"

namespace headrace::models {

// Writes tensors to one safetensors file or, past a size, to shards with an index, as
// `transformers` names them. No file appears until all are committed.
class ShardWriter {
 public:
  // `path` is the one file's, such as FOLDER/model.safetensors.
  static Result<ShardWriter> create(const std::filesystem::path& path,
                                    std::span<const SafetensorsWriter::Tensor> tensors,
                                    std::int64_t shard_bytes);

  // Takes the data of the tensor at `index`, in pieces of any size, and the tensors in order.
  Status write(std::size_t index, std::span<const std::byte> bytes);

  // Also removes the files of the weights that these replace, which a reader might prefer.
  Status commit() &&;

 private:
  void remove_replaced() const;

  std::filesystem::path path_;
  std::vector<std::string> names_;
  std::vector<SafetensorsWriter> writers_;
  std::vector<std::size_t> shard_of_tensor_;
  std::string index_;  // Empty for one file.
};

}  // namespace headrace::models
