#include "checkpoint/folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <optional>

#include "base/descriptor.hpp"
#include "base/directory.hpp"
#include "base/file.hpp"
#include "checkpoint/checksum.hpp"
#include "checkpoint/ratings.hpp"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* manifest_name = "manifest";
constexpr const char* partial_extension = ".partial";
constexpr std::string_view step_infix = "-step-";

struct Entry {
  std::uint32_t serial = 0;
  std::string name;
  bool is_partial = false;
};

// Only what Headrace could have named, since such folders get removed.
std::optional<Entry> parse_entry(const Path& path) {
  Entry entry{.name = path.filename(), .is_partial = path.extension() == partial_extension};
  const std::string stem = entry.is_partial ? path.stem().string() : entry.name;
  const char* end = stem.data() + stem.size();
  const auto [rest_begin, error] = std::from_chars(stem.data(), end, entry.serial);
  const std::string_view rest(rest_begin, end);
  if (error != std::errc() || !rest.starts_with(step_infix) || rest == step_infix ||
      rest.find_first_not_of("0123456789", step_infix.size()) != std::string_view::npos) {
    return std::nullopt;
  }
  return entry;
}

// Newest first.
Result<std::vector<Entry>> entries_of(const Path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (const Path& path : list_directory(folder, error)) {
    if (std::optional<Entry> entry = parse_entry(path)) {
      entries.push_back(std::move(*entry));
    }
  }
  // A link to nowhere may be to a disk that is not mounted, and is no proof of an empty folder.
  std::error_code ignored;
  if (error && (error != std::errc::no_such_file_or_directory || fs::is_symlink(folder, ignored))) {
    return fail(Code::file, "cannot read {}: {}", folder.string(), error.message());
  }
  std::ranges::sort(entries, std::greater(), &Entry::serial);
  return entries;
}

bool is_present(const Path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Makes the names in a folder durable. Gives an errno value, or 0.
int sync_folder(const Path& folder) {
  const Descriptor descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!descriptor.is_open()) {
    return errno;
  }
  // Some network file systems cannot sync a folder, and have no need to.
  return fsync(descriptor.number()) == 0 || errno == EINVAL ? 0 : errno;
}

// A failure leaves more checkpoints than were wanted, which the next save tries again to mend.
void prune(const Path& folder, std::int64_t kept) {
  const Result<std::vector<std::string>> names = list(folder);
  if (!names.ok() || std::ssize(names.value()) <= kept) {
    return;
  }
  const std::optional<std::string> best = best_of(folder, names.value());
  for (std::int64_t index = kept; index < std::ssize(names.value()); ++index) {
    if (names.value()[index] == best) {
      continue;
    }
    // Renamed first, so that a half-removed checkpoint is never taken for a damaged one.
    const Path doomed = folder / (names.value()[index] + partial_extension);
    std::error_code error;
    fs::rename(folder / names.value()[index], doomed, error);
    discard(doomed);
  }
}

}  // namespace

Path shard_path(const Path& checkpoint, int shard) {
  return checkpoint / fmt::format("shard-{:05}.safetensors", shard);
}

std::string name_in_shard(const Manifest::Piece& piece) {
  return fmt::format("{}@{}", piece.key, piece.offset);
}

Status write_manifest(const Path& checkpoint, const Manifest& manifest) {
  const std::vector<std::uint8_t> bytes = wire::encode_manifest(manifest);
  const std::uint64_t checksum = checksum_of(std::as_bytes(std::span(bytes)));
  AtomicFile file = TRY(AtomicFile::create(checkpoint / manifest_name));
  TRY(file.write(std::as_bytes(std::span(bytes))));
  TRY(file.write(std::as_bytes(std::span(&checksum, 1))));
  return std::move(file).commit();
}

Result<Manifest> read_manifest(const Path& checkpoint) {
  constexpr std::uint64_t largest_file = std::uint64_t{1} << 30U;
  const InputFile file = TRY(InputFile::open(checkpoint / manifest_name));
  std::uint64_t checksum = 0;
  if (file.size() < sizeof checksum || file.size() > largest_file) {
    return fail(Code::file, "{} cannot be {} bytes long", file.path(), file.size());
  }
  std::vector<std::uint8_t> bytes(file.size() - sizeof checksum);
  TRY(file.read(0, std::as_writable_bytes(std::span(bytes))));
  TRY(file.read(bytes.size(), std::as_writable_bytes(std::span(&checksum, 1))));
  if (checksum != checksum_of(std::as_bytes(std::span(bytes)))) {
    return fail(Code::file, "{} does not match its checksum", file.path());
  }
  return wire::decode_manifest(bytes).within(file.path());
}

Result<std::vector<std::string>> list(const Path& folder) {
  if (is_present(folder / manifest_name) || is_present(shard_path(folder, 0))) {
    return std::vector<std::string>(1);
  }
  std::vector<std::string> names;
  for (Entry& entry : TRY(entries_of(folder))) {
    if (!entry.is_partial) {
      names.push_back(std::move(entry.name));
    }
  }
  return names;
}

Result<std::string> begin(const Path& folder, std::int64_t step) {
  if (is_present(folder / manifest_name)) {
    return fail(Code::file, "{} is itself a checkpoint; save in the folder above", folder.string());
  }
  std::uint32_t latest = 0;
  for (const Entry& entry : TRY(entries_of(folder))) {
    if (entry.is_partial) {
      discard(folder / entry.name);
    }
    // A partial one's number is not used again if it could not be cleared away.
    if (is_present(folder / entry.name)) {
      latest = std::max(latest, entry.serial);
    }
  }
  return fmt::format("{:06}{}{}{}", latest + 1, step_infix, step, partial_extension);
}

Result<bool> commit_if_complete(const Path& partial, int shards, std::int64_t kept) {
  const Path whole = Path(partial).replace_extension();
  // Each file appears only once it is whole and synced. The last are likeliest to be missing.
  bool is_complete = is_present(partial / manifest_name);
  for (int shard = shards - 1; is_complete && shard >= 0; --shard) {
    is_complete = is_present(shard_path(partial, shard));
  }
  if (!is_complete) {
    return is_present(whole);
  }
  const Path folder = partial.parent_path();
  int cause = sync_folder(partial);
  if (cause == 0) {
    cause = std::rename(partial.c_str(), whole.c_str()) == 0 ? sync_folder(folder) : errno;
  }
  if (cause == ENOENT && is_present(whole)) {
    return true;  // Another rank was quicker.
  }
  if (cause != 0) {
    return fail(Code::file, "cannot commit {}: {}", partial.string(), describe_errno(cause));
  }
  prune(folder, kept);
  return true;
}

void discard(const Path& partial) { remove_tree(partial); }

}  // namespace headrace::checkpoint
