#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/file.hpp"
#include "base/result.hpp"

namespace headrace::models {

// A file that must keep its contents while it is open. Its times may change, and so may its name or
// what has that name. Any threads may use it at once.
class WatchedFile {
 public:
  static Result<WatchedFile> watch(InputFile file);

  // For reads that nothing is trained on.
  [[nodiscard]] const InputFile& unwatched() const { return file_; }

  // XXH3's 64 bits of the whole file. Blocks while it reads that, the first time.
  Result<std::uint64_t> fingerprint() const;

  // Cheap, unless the file's times have changed: then it reads the whole file again.
  Status check_unchanged() const;

  // Gives the bytes that were fingerprinted, or fails. That holds too where the times do not show a
  // write: one through a memory map, or from another machine.
  Status read(std::uint64_t offset, std::span<std::byte> destination) const;

 private:
  struct Hashes {
    std::uint64_t whole = 0;
    std::vector<std::uint64_t> blocks;
  };

  struct Known {
    std::mutex mutex;
    InputFile::Stamp stamp;
    std::optional<Hashes> hashes;
    std::vector<std::byte> block;
  };

  explicit WatchedFile(InputFile file);

  // These need the mutex.
  Status refresh() const;
  Result<Hashes> hash_all() const;
  Result<std::span<const std::byte>> read_block(std::uint64_t index) const;

  [[nodiscard]] Error changed() const;

  InputFile file_;
  std::uint64_t block_bytes_;
  std::unique_ptr<Known> known_ = std::make_unique<Known>();
};

}  // namespace headrace::models
