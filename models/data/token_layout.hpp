// Where a file's tokens are, whatever its format.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "tensor/dtype.hpp"

namespace headrace::models {

// A run of integers in the file.
struct Column {
  std::string name;  // Empty where the format has no names.
  DType dtype = DType::u8;
  bool is_big_endian = false;
  std::uint64_t offset = 0;
  std::int64_t count = 0;
};

// Every column has one entry for each of the ids.
struct TokenLayout {
  std::string description;
  Column ids;
  std::optional<std::int64_t> row_length;  // None for a stream.
  std::optional<Column> labels;
  std::optional<Column> attention_mask;
  std::vector<Column> label_masks;

  // These may only say what the model assumes anyway.
  std::optional<Column> positions;
  std::optional<Column> token_types;
};

struct TokenSource {
  std::string path;              // As it was given.
  std::vector<InputFile> files;  // The tokens are in the first.
  TokenLayout layout;
};

// The dtypes that can hold tokens, under NumPy's names.
struct TokenType {
  std::string_view name;
  DType dtype;
};

inline constexpr std::array<TokenType, 8> token_types{{{"uint8", DType::u8},
                                                       {"uint16", DType::u16},
                                                       {"uint32", DType::u32},
                                                       {"uint64", DType::u64},
                                                       {"int8", DType::i8},
                                                       {"int16", DType::i16},
                                                       {"int32", DType::i32},
                                                       {"int64", DType::i64}}};

// Empty for any other dtype.
constexpr std::string_view token_type_name(DType dtype) {
  const auto* type = std::ranges::find(token_types, dtype, &TokenType::dtype);
  return type == token_types.end() ? std::string_view() : type->name;
}

constexpr std::optional<DType> token_type_called(std::string_view name) {
  const auto* type = std::ranges::find(token_types, name, &TokenType::name);
  return type == token_types.end() ? std::nullopt : std::optional(type->dtype);
}

}  // namespace headrace::models
