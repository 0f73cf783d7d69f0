#include "checkpoint/reader.hpp"

#include <algorithm>

#include "checkpoint/checksum.hpp"

namespace headrace::checkpoint {

Result<Reader> Reader::open(const Path& checkpoint) {
  return Reader(checkpoint, TRY(read_manifest(checkpoint)));
}

Reader::Reader(Path path, Manifest manifest)
    : path_(std::move(path)), manifest_(std::move(manifest)) {
  std::ranges::stable_sort(manifest_.pieces, {}, &Manifest::Piece::offset);
  for (std::size_t index = 0; index < manifest_.pieces.size(); ++index) {
    pieces_[manifest_.pieces[index].key].push_back(index);
  }
}

bool Reader::covers(const Slice& slice) const {
  std::int64_t reached = slice.offset;
  for (const Manifest::Piece* piece : overlapping(slice)) {
    if (piece->offset <= reached) {
      reached = std::max(reached, piece->offset + piece->length);
    }
  }
  return reached >= slice.end();
}

Status Reader::check_covers(const Slice& slice) const {
  if (!covers(slice)) {
    return fail(Code::mismatch, "it lacks \"{}\" as {}", slice.key, to_string(slice.whole));
  }
  return {};
}

Status Reader::verify(std::span<const Slice> slices) {
  for (const Slice& slice : slices) {
    for (const Manifest::Piece* piece : overlapping(slice)) {
      TRY(read(*piece, slice));
    }
  }
  return {};
}

Result<bool> Reader::holds(const Slice& slice) {
  const std::size_t element = size_of(slice.whole.dtype());
  for (const Manifest::Piece* piece : overlapping(slice)) {
    const std::int64_t from = std::max(slice.offset, piece->offset);
    const std::int64_t to = std::min(slice.end(), piece->offset + piece->length);
    const Buffer saved =
        TRY(read(*piece, slice)).slice((from - piece->offset) * element, (to - from) * element);
    if (!std::ranges::equal(saved.as<std::byte>(),
                            slice.part(from, to).values.in_memory().buffer.as<std::byte>())) {
      return false;
    }
  }
  return true;
}

Status Reader::load(std::span<const Slice> slices, Device& device) {
  for (const Slice& slice : slices) {
    const std::size_t element = size_of(slice.whole.dtype());
    for (const Manifest::Piece* piece : overlapping(slice)) {
      const Buffer bytes = TRY(read(*piece, slice));
      const std::int64_t from = std::max(slice.offset, piece->offset);
      const std::int64_t to = std::min(slice.end(), piece->offset + piece->length);
      const Buffer wanted = bytes.slice((from - piece->offset) * element, (to - from) * element);
      TRY(slice.part(from, to).values.write_now(wanted, device));
    }
  }
  return {};
}

Reader::Pieces Reader::overlapping(const Slice& slice) const {
  Pieces found;
  if (const auto indices = pieces_.find(slice.key); indices != pieces_.end()) {
    for (const std::size_t index : indices->second) {
      const Manifest::Piece& piece = manifest_.pieces[index];
      if (piece.offset < slice.end() && slice.offset < piece.offset + piece.length) {
        found.push_back(&piece);
      }
    }
  }
  return found;
}

Result<Buffer> Reader::read(const Manifest::Piece& piece, const Slice& slice) {
  if (piece.whole != slice.whole) {
    return fail(Code::mismatch, "\"{}\" is {} in {}, but {} here", slice.key,
                to_string(piece.whole), path_.string(), to_string(slice.whole));
  }
  if (!shards_.contains(piece.shard)) {
    constexpr std::size_t most_open_files = 64;
    if (shards_.size() == most_open_files) {
      shards_.clear();
    }
    shards_.emplace(piece.shard, TRY(SafetensorsReader::open(shard_path(path_, piece.shard))));
  }
  const SafetensorsReader& shard = shards_.at(piece.shard);
  const std::string name = name_in_shard(piece);
  const SafetensorsReader::Tensor* tensor = shard.find(name);
  if (tensor == nullptr || tensor->layout != layout_in_shard(piece)) {
    return fail(Code::file, "{} lacks \"{}\"", shard.path(), name);
  }
  scratch_.resize(tensor->layout.bytes());
  TRY(shard.read(*tensor, 0, scratch_));
  if (checksum_of(scratch_) != piece.checksum) {
    return fail(Code::file, "\"{}\" in {} does not match its checksum", name, shard.path());
  }
  return Buffer::borrow(scratch_.data(), scratch_.size());
}

}  // namespace headrace::checkpoint
