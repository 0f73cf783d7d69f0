// Tells which format a file of tokens has, and reads each format's header.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "base/result.hpp"
#include "models/data/glimpse.hpp"
#include "models/data/token_layout.hpp"

namespace headrace::models {

struct TokenSource {
  std::vector<InputFile> files;  // The tokens are in the first.
  TokenLayout layout;
};

// `format` is "text" or the name of a token type, if the user has stated one.
Result<TokenSource> open_token_source(const std::string& path,
                                      std::optional<std::string_view> format,
                                      std::int64_t vocabulary);

[[nodiscard]] bool is_npy(const Glimpse& file);
Result<TokenLayout> read_npy_header(const Glimpse& file);

[[nodiscard]] bool is_safetensors(const Glimpse& file);
Result<TokenLayout> read_table_header(const std::string& path);

[[nodiscard]] bool has_llm_c_header(const Glimpse& file);
Result<TokenLayout> read_llm_c_header(const Glimpse& file);

[[nodiscard]] bool is_megatron_index(const Glimpse& file);
Result<TokenLayout> read_megatron_index(const InputFile& index, const InputFile& tokens);

}  // namespace headrace::models
