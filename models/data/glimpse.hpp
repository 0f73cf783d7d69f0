#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/file.hpp"
#include "base/result.hpp"

namespace headrace::models {

inline constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

[[nodiscard]] std::string in_lower_case(std::string_view text);

// As much of a file as it takes to tell what it is.
struct Glimpse {
  // Fails for an empty file.
  static Result<Glimpse> of(const InputFile& file);

  // The little-endian integer at this place in the head, or 0 if the head ends too soon.
  template <typename Integer>
  [[nodiscard]] Integer integer_at(std::size_t offset) const {
    Integer value = 0;
    if (offset + sizeof value <= head.size()) {
      std::memcpy(&value, head.data() + offset, sizeof value);
    }
    return value;
  }

  std::string path;
  std::string ending;  // In lower case, with its dot.
  std::uint64_t size = 0;
  std::string head;
  char last_byte = 0;
};

// JSON, CSV or Parquet, by its contents or else its name, which may go on with .gz.
[[nodiscard]] bool holds_records(const Glimpse& file);

// Text in UTF-8 or with a byte order mark, or gzip of who knows what.
[[nodiscard]] bool may_hold_text(const Glimpse& file);

// Each of these fails with what the file seems to be, and with the way out.

// For archives, documents, records and the like, by their first bytes.
Status refuse_foreign_contents(const Glimpse& file);
Status refuse_foreign_ending(const Glimpse& file);
Status refuse_marked_unicode(const Glimpse& file);

// For a file that has no header, and so is taken for what its name says.
Status refuse_unless_text(const Glimpse& file);
Status refuse_unless_uint16(const Glimpse& file);

// What a text has that its editor does not show, as words to end a description with.
[[nodiscard]] std::string unseen_bytes_of(const Glimpse& text);

}  // namespace headrace::models
