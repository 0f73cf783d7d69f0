#include "models/data/watched_file.hpp"

#include <algorithm>

#include "base/sizes.hpp"

// Compiled in, so that the library has one thing fewer to find when it loads.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headrace::models {
namespace {

// A row costs the reading of its block, and the blocks' hashes take at most 8 MiB.
constexpr std::uint64_t smallest_block = std::uint64_t{16} << 10U;
constexpr std::uint64_t most_hashes = std::uint64_t{1} << 20U;

// A larger file is left until it is used, since most ranks open it only to count its rows.
constexpr std::uint64_t largest_hashed_at_once = std::uint64_t{64} << 20U;

}  // namespace

WatchedFile::WatchedFile(InputFile file)
    : file_(std::move(file)),
      block_bytes_(std::max(smallest_block, divide_rounding_up(file_.size(), most_hashes))) {}

Result<WatchedFile> WatchedFile::watch(InputFile file) {
  WatchedFile watched(std::move(file));
  watched.known_->stamp = TRY(watched.file_.stamp());
  if (watched.file_.size() <= largest_hashed_at_once) {
    TRY(watched.check_unchanged());
  }
  return watched;
}

Result<std::uint64_t> WatchedFile::fingerprint() const {
  const std::scoped_lock lock(known_->mutex);
  TRY(refresh());
  return known_->hashes->whole;
}

Status WatchedFile::check_unchanged() const {
  const std::scoped_lock lock(known_->mutex);
  return refresh();
}

Status WatchedFile::read(std::uint64_t offset, std::span<std::byte> destination) const {
  const std::scoped_lock lock(known_->mutex);
  if (!known_->hashes) {
    TRY(refresh());
  }
  while (!destination.empty()) {
    const std::uint64_t index = offset / block_bytes_;
    const std::span<const std::byte> block = TRY(read_block(index));
    if (XXH3_64bits(block.data(), block.size()) != known_->hashes->blocks[index]) {
      return changed();
    }
    const std::span<const std::byte> rest = block.subspan(offset % block_bytes_);
    const std::size_t count = std::min(rest.size(), destination.size());
    std::ranges::copy(rest.first(count), destination.begin());
    offset += count;
    destination = destination.subspan(count);
  }
  return {};
}

Status WatchedFile::refresh() const {
  const InputFile::Stamp stamp = TRY(file_.stamp());
  if (known_->hashes && stamp == known_->stamp) {
    return {};
  }
  // With no hashes yet, only the time can tell.
  const bool was_written = !known_->hashes && stamp.modified != known_->stamp.modified;
  if (stamp.size != file_.size() || was_written) {
    return changed();
  }
  Hashes hashes = TRY(hash_all());
  if (known_->hashes && hashes.whole != known_->hashes->whole) {
    return changed();
  }
  known_->hashes = std::move(hashes);
  known_->stamp = stamp;
  return {};
}

Result<WatchedFile::Hashes> WatchedFile::hash_all() const {
  Hashes hashes{.blocks =
                    std::vector<std::uint64_t>(divide_rounding_up(file_.size(), block_bytes_))};
  XXH3_state_t whole{};
  XXH3_64bits_reset(&whole);
  for (std::size_t index = 0; index < hashes.blocks.size(); ++index) {
    const std::span<const std::byte> block = TRY(read_block(index));
    hashes.blocks[index] = XXH3_64bits(block.data(), block.size());
    XXH3_64bits_update(&whole, block.data(), block.size());
  }
  hashes.whole = XXH3_64bits_digest(&whole);
  return hashes;
}

Result<std::span<const std::byte>> WatchedFile::read_block(std::uint64_t index) const {
  const std::uint64_t offset = index * block_bytes_;
  known_->block.resize(std::min(block_bytes_, file_.size() - offset));
  TRY(file_.read(offset, known_->block));
  return std::span<const std::byte>(known_->block);
}

Error WatchedFile::changed() const {
  return fail(Code::file,
              "{} has changed since it was opened; put the data back as it was, or begin a new job",
              file_.path());
}

}  // namespace headrace::models
