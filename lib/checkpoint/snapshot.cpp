#include "checkpoint/snapshot.hpp"

#include <algorithm>

#include "checkpoint/checksum.hpp"
#include "tensor/host_memory.hpp"
#include "tensor/safetensors.hpp"

namespace headrace::checkpoint {

Result<Snapshot> Snapshot::take(std::span<const Slice> slices, int shard, Device& device) {
  std::size_t total = 0;
  for (const Slice& slice : slices) {
    if (slice.key.size() > Manifest::max_key_bytes) {
      return fail(Code::argument, "a checkpoint cannot hold a name of {} bytes; the limit is {}",
                  slice.key.size(), Manifest::max_key_bytes);
    }
    total += slice.values.buffer.size();
  }
  Snapshot snapshot;
  snapshot.shard_ = shard;
  snapshot.bytes_ = TRY(HostMemory().allocate(total).within("copying the state to save"));

  std::size_t used = 0;
  for (const Slice& slice : slices) {
    // Small pieces let a rank of another layout read and check little more than it needs.
    const auto longest =
        Manifest::max_piece_bytes / static_cast<std::int64_t>(size_of(slice.whole.dtype()));
    for (std::int64_t from = slice.offset; from < slice.end(); from += longest) {
      const std::int64_t to = std::min(from + longest, slice.end());
      const Buffer source = slice.part(from, to).values.buffer;
      const Buffer target = snapshot.bytes_.slice(used, source.size());
      TRY(device.copy_now(target, source));
      const std::uint64_t checksum = checksum_of(target.as<const std::byte>());
      snapshot.pieces_.push_back({slice.key, slice.whole, from, to - from, shard, checksum});
      used += source.size();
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
  TRY(file.write(bytes_.as<const std::byte>()));
  return std::move(file).commit();
}

}  // namespace headrace::checkpoint
