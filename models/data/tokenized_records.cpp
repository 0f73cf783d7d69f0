// The file that cli/hub/records.py writes. All integers are little-endian.
//
//   header  "HRrecs\0\1", the count of records as an int64, and in 8 bytes padded with zeros what
//           their numbers count: "line", "row" or "record"
//   record  its number in the user's file and its length as int64s, then its ids and its labels as
//           int32s
#include <algorithm>
#include <cstring>

#include "models/data/record_format.hpp"

namespace headrace::models {
namespace {

constexpr std::string_view tokenized_signature{"HRrecs\0\1", 8};
constexpr std::size_t count_offset = 8;
constexpr std::size_t line_name_offset = 16;
constexpr std::size_t tokenized_header_bytes = 24;
constexpr std::uint64_t bytes_per_token = 2 * sizeof(std::int32_t);

template <typename Value>
Result<Value> value_at(const InputFile& file, std::uint64_t offset) {
  Value value{};
  TRY(file.read(offset, std::as_writable_bytes(std::span(&value, 1))));
  return value;
}

Status scan_tokenized(const InputFile& file, const RecordFormat::Visitor& visit) {
  struct Prefix {
    std::int64_t line;
    std::uint64_t length;
  };
  const auto damaged = [&] {
    return fail(Code::file, "{} is truncated or damaged; remove it, and tokenize the data again",
                file.path());
  };
  const auto count = TRY(value_at<std::int64_t>(file, count_offset));
  std::uint64_t offset = tokenized_header_bytes;
  std::string bytes;
  for (std::int64_t record = 0; record < count; ++record) {
    if (offset + sizeof(Prefix) > file.size()) {
      return damaged();
    }
    const Prefix prefix = TRY(value_at<Prefix>(file, offset));
    offset += sizeof prefix;
    if (prefix.length > (file.size() - offset) / bytes_per_token) {
      return damaged();
    }
    bytes.resize(prefix.length * bytes_per_token);
    TRY(file.read(offset, std::as_writable_bytes(std::span(bytes))));
    TRY(visit({.offset = offset, .bytes = bytes.size(), .line = prefix.line}, bytes));
    offset += bytes.size();
  }
  return offset == file.size() ? Status{} : damaged();
}

std::vector<std::int64_t> int32s_in(std::string_view bytes) {
  std::vector<std::int64_t> values(bytes.size() / sizeof(std::int32_t));
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::int32_t value = 0;
    std::memcpy(&value, bytes.data() + (index * sizeof value), sizeof value);
    values[index] = value;
  }
  return values;
}

Result<Record> decode_tokenized(std::string_view bytes) {
  const std::size_t half = bytes.size() / 2;
  return Record{.ids = int32s_in(bytes.substr(0, half)), .labels = int32s_in(bytes.substr(half))};
}

}  // namespace

bool is_tokenized_records(const Glimpse& file) {
  return file.head.starts_with(tokenized_signature) && file.size >= tokenized_header_bytes;
}

RecordFormat tokenized_records_format(const Glimpse& file) {
  const std::string name =
      file.head.substr(line_name_offset, tokenized_header_bytes - line_name_offset);
  return {.description = "tokenized records",
          .line_name = name.substr(0, name.find('\0')),
          .scan = scan_tokenized,
          .decode = decode_tokenized};
}

}  // namespace headrace::models
