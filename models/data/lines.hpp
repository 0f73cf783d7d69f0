#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.hpp"
#include "base/result.hpp"
#include "models/data/record_index.hpp"

namespace headrace::models {

// Goes through the lines of a file that are not blank. They may end in LF, CRLF or CR.
class LineReader {
 public:
  struct Line {
    RecordPlace place;
    std::string_view text;  // Lasts until the next call.
  };

  explicit LineReader(const InputFile& file) : file_(&file) {}

  // Nothing at the end of the file.
  Result<std::optional<Line>> next();

 private:
  // The length of the line at `start_`. Its whole ending is then in the buffer too.
  Result<std::size_t> buffer_line();

  const InputFile* file_;
  std::string buffer_;
  std::uint64_t buffer_offset_ = 0;  // In the file.
  std::size_t start_ = 0;            // In the buffer.
  std::int64_t line_ = 0;
};

// Without spaces at either end, or a byte order mark, which files that were joined have anywhere.
[[nodiscard]] std::string_view trimmed_text(std::string_view text);

}  // namespace headrace::models
