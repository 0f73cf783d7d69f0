// Files of tokens, written and read back.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "models/data/dataset.hpp"
#include "models/data/formats.hpp"
#include "support/temporary_folder.hpp"
#include "support/testing.hpp"

namespace headrace::testing {

using OpenData = std::unique_ptr<models::DataFile>;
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
  Result<OpenData> open(const std::string& name, const std::string& contents,
                        std::optional<std::string_view> format = {},
                        std::int64_t vocabulary = 1 << 20) const {
    write(name, contents);
    return models::open_data_file(*this / name, {.vocabulary = vocabulary, .positions = 1}, {},
                                  format);
  }
};

// The whole file as one micro-batch.
inline models::TokenBatch rows_in(OpenData file) {
  unwrap(file->check_every_token());
  models::Dataset dataset(std::move(file));
  unwrap(dataset.deal(dataset.file().size().rows, 0, 1));
  models::TokenBatch rows;
  unwrap(dataset.peek(rows));
  return rows;
}

inline Tokens stream_in(OpenData file) {
  models::TokenBatch rows = rows_in(std::move(file));
  rows.inputs.push_back(rows.targets.back());
  return rows.inputs;
}

}  // namespace headrace::testing
