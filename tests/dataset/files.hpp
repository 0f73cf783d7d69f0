// Files of tokens, written and read back.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "models/data/token_file.hpp"
#include "support/temporary_folder.hpp"
#include "support/testing.hpp"

namespace headrace::testing {

using Tokens = std::vector<std::int64_t>;

inline Tokens some_tokens(std::int64_t vocabulary, std::uint64_t count = 101) {
  Tokens tokens;
  for (std::uint64_t index = 0; index < count; ++index) {
    tokens.push_back(static_cast<std::int64_t>(mix(1, index) >> 1U) % vocabulary);
  }
  return tokens;
}

inline std::string packed(const Tokens& values, int width, bool is_big_endian = false) {
  std::string bytes;
  for (const std::int64_t value : values) {
    for (int byte = 0; byte < width; ++byte) {
      bytes += static_cast<char>(value >> (8 * (is_big_endian ? width - 1 - byte : byte)));
    }
  }
  return bytes;
}

struct DataFolder : TemporaryFolder {
  // For a model with one position, so that a stream's rows leave out no token.
  Result<models::TokenFile> open(const std::string& name, const std::string& contents,
                                 std::optional<std::string_view> format = {},
                                 std::int64_t vocabulary = 1 << 20) const {
    write(name, contents);
    return models::TokenFile::open(*this / name, {.vocabulary = vocabulary, .positions = 1}, {},
                                   format);
  }
};

struct Rows {
  Tokens inputs;
  Tokens targets;
};

inline Rows rows_in(const models::TokenFile& file) {
  unwrap(file.check_every_token());
  const auto predictions = static_cast<std::size_t>(file.predictions());
  const Tokens blank(static_cast<std::size_t>(file.rows()) * predictions, -7);
  Rows rows{blank, blank};
  for (std::size_t first = 0; first < blank.size(); first += predictions) {
    unwrap(file.read_row(static_cast<std::int64_t>(first / predictions),
                         std::span(rows.inputs).subspan(first, predictions),
                         std::span(rows.targets).subspan(first, predictions)));
  }
  return rows;
}

inline Tokens stream_in(const models::TokenFile& file) {
  Rows rows = rows_in(file);
  rows.inputs.push_back(rows.targets.back());
  return rows.inputs;
}

}  // namespace headrace::testing
