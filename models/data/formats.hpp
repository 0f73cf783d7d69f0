// Tells which format a file of tokens has, and reads each format's header.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.hpp"
#include "base/result.hpp"
#include "models/data/data_file.hpp"
#include "models/data/glimpse.hpp"
#include "models/data/token_layout.hpp"

namespace headrace::models {

// `format` is "text" or the name of a token type, if the user has stated one. With no
// `predictions`, rows are as long as the file has them or the model allows.
Result<std::unique_ptr<DataFile>> open_data_file(const std::string& path, TokenLimits limits,
                                                 std::optional<std::int64_t> predictions = {},
                                                 std::optional<std::string_view> format = {});

// Whether the file is one that `open_data_file` refuses, but that the command can tokenize.
Result<bool> needs_tokenizer(const std::string& path, std::optional<std::string_view> format,
                             std::int64_t vocabulary);

// Whether a tensor or field that is not read seems meant to change the loss, or to part packed
// rows.
[[nodiscard]] bool bears_on_loss(std::string_view name, bool is_by_token);

[[nodiscard]] bool is_npy(const Glimpse& file);
Result<TokenLayout> read_npy_header(const Glimpse& file);

[[nodiscard]] bool is_safetensors(const Glimpse& file);
Result<TokenLayout> read_table_header(const std::string& path);

[[nodiscard]] bool has_llm_c_header(const Glimpse& file);
Result<TokenLayout> read_llm_c_header(const Glimpse& file);

[[nodiscard]] bool is_megatron_index(const Glimpse& file);
Result<TokenLayout> read_megatron_index(const InputFile& index, const InputFile& tokens);

}  // namespace headrace::models
