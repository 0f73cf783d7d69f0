#include "cli/train/superseded.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/descriptor.hpp"
#include "base/directory.hpp"
#include "base/file.hpp"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

Result<bool> have_same_bytes(const fs::path& first_path, const fs::path& second_path) {
  const InputFile first = TRY(InputFile::open(first_path));
  const InputFile second = TRY(InputFile::open(second_path));
  if (first.size() != second.size()) {
    return false;
  }
  constexpr std::uint64_t block_bytes = 1U << 20U;
  std::vector<std::byte> first_block;
  std::vector<std::byte> second_block;
  for (std::uint64_t offset = 0; offset < first.size(); offset += block_bytes) {
    first_block.resize(std::min(block_bytes, first.size() - offset));
    second_block.resize(first_block.size());
    TRY(first.read(offset, first_block));
    TRY(second.read(offset, second_block));
    if (first_block != second_block) {
      return false;
    }
  }
  return true;
}

// Whether every file in `part` is in `whole` too. What cannot be read is not.
bool is_contained(const fs::path& part, const fs::path& whole) {
  std::error_code error;
  if (!fs::is_directory(part, error)) {
    const Result<bool> same = have_same_bytes(part, whole);
    return same.ok() && same.value();
  }
  const std::vector<fs::path> children = list_directory(part, error);
  return !error && std::ranges::all_of(children, [&](const fs::path& child) {
    return is_contained(child, whole / child.filename());
  });
}

// Hard links cost no space, and keep the old files since a new model replaces them by name.
std::error_code link_or_copy(const fs::path& source, const fs::path& copy) {
  std::error_code error;
  if (fs::is_directory(source, error)) {
    fs::create_directories(copy, error);
    for (const fs::path& child : error ? std::vector<fs::path>() : list_directory(source, error)) {
      error = error ? error : link_or_copy(child, copy / child.filename());
    }
  } else if (!fs::exists(source, error)) {
    fs::copy_symlink(source, copy, error);
  } else if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, copy.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fs::copy_file(source, copy, error);
  }
  // The original is about to be replaced, so a power cut must not take the copy.
  const Descriptor written(open(copy.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (written.is_open()) {
    fsync(written.number());
  }
  return error;
}

}  // namespace

Result<SupersededModel> SupersededModel::keep(const fs::path& model, const fs::path& shelf) {
  SupersededModel kept;
  kept.model_ = model;
  std::error_code error;
  if (!fs::is_directory(model, error)) {
    return kept;
  }
  fs::path copy = shelf / model.filename();
  for (int number = 2; fs::exists(fs::symlink_status(copy, error)); ++number) {
    if (is_contained(model, copy)) {
      kept.copy_ = copy;
      return kept;
    }
    copy = shelf / fmt::format("{}-{}", model.filename().string(), number);
  }

  const fs::path partial = temporary_name(copy);
  error = link_or_copy(model, partial);
  if (!error) {
    fs::rename(partial, copy, error);
  }
  if (error) {
    remove_tree(partial);
    return fail(Code::file, "cannot keep {} in {}: {}; it is not replaced until that can be done",
                model.string(), copy.string(), error.message());
  }
  kept.copy_ = copy;
  kept.copy_is_new_ = true;
  return kept;
}

std::optional<fs::path> SupersededModel::settle() const {
  if (!copy_ || !is_contained(*copy_, model_)) {
    return copy_;
  }
  if (copy_is_new_) {
    // Renamed first, so that half of it never passes for a model.
    const fs::path doomed = temporary_name(*copy_);
    std::error_code ignored;
    fs::rename(*copy_, doomed, ignored);
    remove_tree(doomed);
    rmdir(copy_->parent_path().c_str());
  }
  return std::nullopt;
}

}  // namespace headrace::cli
