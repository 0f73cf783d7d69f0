#include "base/growing_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/descriptor.hpp"
#include "base/file.hpp"

namespace headrace {
namespace {

// False on failure, with errno set.
bool write_at(int descriptor, off_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(descriptor, bytes.data(), bytes.size(), offset));
    if (count < 0) {
      return false;
    }
    bytes.remove_prefix(static_cast<std::size_t>(count));
    offset += count;
  }
  return true;
}

}  // namespace

Status GrowingFile::append(std::string_view entry) {
  constexpr mode_t readable_and_writable = 0666;
  // Without O_NONBLOCK, a named pipe in the file's place would hang the job.
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK |
                    (if_present_ == IfPresent::refuse ? O_EXCL : 0) |
                    (if_present_ == IfPresent::replace ? O_TRUNC : 0);
  Descriptor file(open(path_.c_str(), flags, readable_and_writable));
  if (!file.is_open() && errno == ENOENT) {
    std::error_code error;
    std::filesystem::create_directories(path_.parent_path(), error);
    if (error) {
      return cannot_write(error.value());
    }
    file = Descriptor(open(path_.c_str(), flags, readable_and_writable));
  }
  if (!file.is_open()) {
    return cannot_write(errno);
  }
  if_present_ = IfPresent::append;
  return write(file.number(), entry);
}

Status GrowingFile::write(int descriptor, std::string_view entry) {
  const off_t size = lseek(descriptor, 0, SEEK_END);
  if (size < 0) {
    return cannot_write(errno);
  }
  const off_t offset = std::max<off_t>(size - std::ssize(ending_), 0);
  if (write_at(descriptor, offset,
               fmt::format("{}{}{}", size == 0 ? opening_ : "", entry, ending_))) {
    return {};
  }
  const int cause = errno;
  std::error_code ignored;
  if (size > 0) {
    std::filesystem::resize_file(path_, size, ignored);
    std::ignore = write_at(descriptor, offset, ending_);
  } else if (std::filesystem::is_regular_file(std::filesystem::symlink_status(path_, ignored))) {
    std::filesystem::remove(path_, ignored);
  }
  return cannot_write(cause);
}

Error GrowingFile::cannot_write(int cause) const {
  return fail(Code::file, "cannot write {}: {}", path_.string(), describe_errno(cause));
}

Status rewind_file(const std::filesystem::path& path, const std::string& aside_name,
                   const std::function<std::size_t(std::string_view contents)>& choose) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    return {};
  }
  constexpr std::uint64_t largest_log = std::uint64_t{1} << 32U;
  const std::string contents = TRY(read_whole_file(path, largest_log));
  const std::size_t kept = choose(contents);
  if (kept == contents.size()) {
    return {};
  }
  GrowingFile aside(path.parent_path() / "superseded" / aside_name, GrowingFile::IfPresent::append);
  // On a full disk, it is better to lose abandoned steps than to show them twice.
  Status kept_aside = aside.append(std::string_view(contents).substr(kept));
  std::filesystem::resize_file(path, kept, error);
  if (error) {
    return fail(Code::file, "cannot shorten {}: {}", path.string(), error.message());
  }
  return kept_aside;
}

}  // namespace headrace
