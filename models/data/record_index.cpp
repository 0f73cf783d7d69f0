#include "models/data/record_index.hpp"

#include <cstdlib>
#include <span>
#include <string>

namespace headrace::models {
namespace {

constexpr std::size_t entries_in_memory = 4096;

std::string index_folder() {
  const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  return folder == nullptr || *folder == '\0' ? "/tmp" : folder;
}

Error index_failure(int number) {
  return fail(Code::file, "cannot keep an index of the records in {}: {}; set TMPDIR to another",
              index_folder(), describe_errno(number));
}

}  // namespace

Status RecordIndex::append(const Entry& entry) {
  if (latest_.size() == entries_in_memory) {
    TRY(spill());
  }
  latest_.push_back(entry);
  return {};
}

Result<RecordIndex::Entry> RecordIndex::at(std::int64_t index) const {
  if (index >= spilled_) {
    return latest_[static_cast<std::size_t>(index - spilled_)];
  }
  Entry entry;
  constexpr auto bytes = static_cast<ssize_t>(sizeof entry);
  const ssize_t count = pread(file_.number(), &entry, sizeof entry, index * bytes);
  if (count != bytes) {
    return index_failure(count < 0 ? errno : EIO);
  }
  return entry;
}

Status RecordIndex::spill() {
  if (!file_.is_open()) {
    std::string name = index_folder() + "/headrace-index-XXXXXX";
    const int number = mkostemp(name.data(), O_CLOEXEC);
    if (number < 0) {
      return index_failure(errno);
    }
    file_ = Descriptor(number);
    unlink(name.c_str());
  }
  for (auto bytes = std::as_bytes(std::span(latest_)); !bytes.empty();) {
    const ssize_t count = write(file_.number(), bytes.data(), bytes.size());
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      return index_failure(errno);
    }
  }
  spilled_ += std::ssize(latest_);
  latest_.clear();
  return {};
}

}  // namespace headrace::models
