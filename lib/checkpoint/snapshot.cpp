#include "checkpoint/snapshot.hpp"

#include <algorithm>

#include "checkpoint/checksum.hpp"
#include "tensor/host_memory.hpp"

namespace headrace::checkpoint {

Result<Snapshot> Snapshot::take(std::span<const Slice> slices, int shard, Device& device,
                                bool copies) {
  std::size_t total = 0;
  for (const Slice& slice : slices) {
    if (slice.key.size() > Manifest::max_key_bytes) {
      return fail(Code::argument, "a checkpoint cannot hold a name of {} bytes; the limit is {}",
                  slice.key.size(), Manifest::max_key_bytes);
    }
    total += slice.values.layout().bytes();
  }
  total = copies ? total : std::min<std::size_t>(total, Manifest::max_piece_bytes);
  Snapshot snapshot;
  snapshot.shard_ = shard;
  snapshot.device_ = &device;
  snapshot.bytes_ = TRY(HostMemory().allocate(total).within("copying the state to save"));

  std::size_t used = 0;
  for (const Slice& slice : slices) {
    // Small pieces let a rank of another layout read and check little more than it needs.
    const auto longest =
        Manifest::max_piece_bytes / static_cast<std::int64_t>(size_of(slice.whole.dtype()));
    for (std::int64_t from = slice.offset; from < slice.end(); from += longest) {
      const std::int64_t to = std::min(from + longest, slice.end());
      const StoredTensor source = slice.part(from, to).values;
      const Buffer target = snapshot.bytes_.slice(used, source.layout().bytes());
      TRY(source.read_now(target, device));
      const std::uint64_t checksum = checksum_of(target.as<const std::byte>());
      snapshot.pieces_.push_back({slice.key, slice.whole, from, to - from, shard, checksum});
      if (copies) {
        used += target.size();
      } else {
        snapshot.sources_.push_back(source);
      }
    }
  }
  return snapshot;
}

Status Snapshot::write(const Path& checkpoint) const {
  std::vector<SafetensorsWriter::Tensor> tensors;
  tensors.reserve(pieces_.size());
  for (const Manifest::Piece& piece : pieces_) {
    tensors.push_back({name_in_shard(piece), layout_in_shard(piece)});
  }
  SafetensorsWriter file = TRY(SafetensorsWriter::create(shard_path(checkpoint, shard_), tensors));
  TRY(sources_.empty() ? file.write(bytes_.as<const std::byte>()) : write_from_sources(file));
  return std::move(file).commit();
}

Status Snapshot::write_from_sources(SafetensorsWriter& file) const {
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    const Buffer bytes = bytes_.slice(0, sources_[index].layout().bytes());
    TRY(sources_[index].read_now(bytes, *device_));
    // A damaged checkpoint must not take the place of a whole one.
    if (checksum_of(bytes.as<const std::byte>()) != pieces_[index].checksum) {
      return fail(Code::file, "\"{}\" changed while it was being saved", pieces_[index].key);
    }
    TRY(file.write(bytes.as<const std::byte>()));
  }
  return {};
}

}  // namespace headrace::checkpoint
