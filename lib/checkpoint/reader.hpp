#pragma once

#include <map>
#include <span>
#include <vector>

#include "checkpoint/folder.hpp"
#include "checkpoint/slice.hpp"
#include "device/device.hpp"
#include "tensor/safetensors.hpp"

namespace headrace::checkpoint {

// Reads any slices out of one checkpoint, however it was cut up. Damage is a Code::file error, and
// a slice that the checkpoint does not have, or has in another shape, a Code::mismatch one.
class Reader {
 public:
  static Result<Reader> open(const Path& checkpoint);

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] bool has(std::string_view key) const { return pieces_.contains(key); }

  // Whether every element of a slice was saved.
  [[nodiscard]] bool covers(const Slice& slice) const;
  Status check_covers(const Slice& slice) const;

  // Reads and checks all that load() would, but changes no slice.
  Status verify(std::span<const Slice> slices);

  // Whether what was saved of a slice in the CPU's memory is what that holds.
  Result<bool> holds(const Slice& slice);

  // Elements that were not saved stay as they are.
  Status load(std::span<const Slice> slices, Device& device);

 private:
  using Pieces = std::vector<const Manifest::Piece*>;

  Reader(Path path, Manifest manifest);

  // In order of offset.
  [[nodiscard]] Pieces overlapping(const Slice& slice) const;

  // The piece's checked elements, valid until the next call.
  Result<Buffer> read(const Manifest::Piece& piece, const Slice& slice);

  Path path_;
  Manifest manifest_;
  std::map<std::string, std::vector<std::size_t>, std::less<>> pieces_;  // Indices, by key.
  std::map<int, SafetensorsReader> shards_;
  std::vector<std::byte> scratch_;
};

}  // namespace headrace::checkpoint
