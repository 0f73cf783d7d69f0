#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/directory.hpp"
#include "base/file.hpp"

namespace headrace::models {

// Where to write a folder's files. A folder that is new is built under another name, so that it
// appears whole; one that exists may hold the user's other files, and is written in place.
class Destination {
 public:
  explicit Destination(const std::string& folder)
      : folder_(std::filesystem::path(folder).lexically_normal()) {
    if (!folder_.has_filename()) {
      folder_ = folder_.parent_path();
    }
  }
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;

  ~Destination() {
    if (staging_) {
      remove_tree(*staging_);
    }
  }

  Status prepare() {
    if (folder_.empty()) {
      return fail(Code::argument, "the folder's name is empty");
    }
    std::error_code error;
    if (std::filesystem::is_directory(folder_, error)) {
      return {};
    }
    staging_ = temporary_name(folder_);
    std::filesystem::create_directories(*staging_, error);
    return check(error);
  }

  [[nodiscard]] std::filesystem::path path() const { return staging_.value_or(folder_); }

  Status publish() const {
    std::error_code error;
    if (staging_) {
      std::filesystem::rename(*staging_, folder_, error);
    }
    return check(error);
  }

 private:
  Status check(std::error_code error) const {
    if (error) {
      return fail(Code::file, "cannot make the folder {}: {}", folder_.string(), error.message());
    }
    return {};
  }

  std::filesystem::path folder_;
  std::optional<std::filesystem::path> staging_;
};

}  // namespace headrace::models
