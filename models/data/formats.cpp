#include "models/data/formats.hpp"

#include <filesystem>

#include "models/data/record_file.hpp"
#include "models/data/token_file.hpp"

namespace headrace::models {
namespace {

constexpr std::string_view text_format = "text";

Result<TokenLayout> bare_stream(const Glimpse& file, DType dtype) {
  const std::size_t width = size_of(dtype);
  if (file.size % width != 0) {
    return fail(Code::file,
                "{} has {} bytes, {}, so it is truncated or is not a stream of {} tokens",
                file.path, file.size,
                width == 2 ? "an odd number" : fmt::format("no multiple of {}", width),
                token_type_name(dtype));
  }
  return TokenLayout{
      .description = fmt::format("a stream of {} tokens", token_type_name(dtype)),
      .ids = {.dtype = dtype, .count = static_cast<std::int64_t>(file.size / width)}};
}

// No byte is left out or changed, so a file has the same rows in every version.
Result<TokenLayout> text_stream(const Glimpse& file, std::int64_t vocabulary) {
  if (vocabulary != 256) {
    return fail(Code::file,
                "{} would be read as text, one token a byte, but the model's vocabulary is {}, not "
                "256; the command `headrace` tokenizes it with the model's tokenizer, and so does "
                "samples/tokenize_text.py",
                file.path, vocabulary);
  }
  TokenLayout layout = TRY(bare_stream(file, DType::u8));
  layout.description = "text, one token a byte" + unseen_bytes_of(file);
  return layout;
}

// A header counts for more than a stated format, which may be meant for another of a job's files,
// and what a file holds for more than its name.
Result<TokenLayout> layout_of(const Glimpse& file, std::optional<std::string_view> format,
                              std::int64_t vocabulary) {
  if (is_npy(file)) {
    return read_npy_header(file);
  }
  if (has_llm_c_header(file)) {
    return read_llm_c_header(file);
  }
  if (is_safetensors(file)) {
    return read_table_header(file.path);
  }
  if (format == text_format) {
    return text_stream(file, vocabulary);
  }
  TRY(refuse_foreign_contents(file));
  if (const std::optional<DType> stated = token_type_called(format.value_or(""))) {
    return bare_stream(file, *stated);
  }
  TRY(refuse_foreign_ending(file));
  TRY(refuse_marked_unicode(file));
  if (file.ending == ".safetensors") {
    return read_table_header(file.path);
  }
  if (file.ending == ".npy") {
    return fail(Code::file,
                "{} lacks the header of a .npy file; if it is a bare stream of tokens, as "
                "numpy.memmap writes, state their width (as in --data-format uint16)",
                file.path);
  }
  if (file.ending == ".bin") {
    TRY(refuse_unless_uint16(file));
    return bare_stream(file, DType::u16);
  }
  TRY(refuse_unless_text(file));
  return text_stream(file, vocabulary);
}

// The other of Megatron's two files, whose ending is in the same case.
std::string partner_of(const std::string& path, const char* ending, const char* in_capitals) {
  const bool has_capitals = path.ends_with(".BIN") || path.ends_with(".IDX");
  return std::filesystem::path(path).replace_extension(has_capitals ? in_capitals : ending);
}

Result<std::optional<InputFile>> megatron_index_beside(const Glimpse& tokens) {
  const std::string path = partner_of(tokens.path, ".idx", ".IDX");
  if (std::error_code ignored; tokens.ending != ".bin" || !std::filesystem::exists(path, ignored)) {
    return std::nullopt;
  }
  InputFile index = TRY(InputFile::open(path));
  if (index.size() == 0 || !is_megatron_index(TRY(Glimpse::of(index)))) {
    return std::nullopt;
  }
  return std::optional(std::move(index));
}

Result<TokenSource> megatron_pair(InputFile tokens, InputFile index) {
  const Result<TokenLayout> layout = read_megatron_index(index, tokens);
  if (!layout.ok()) {
    // The cause may be that a pointer stands in for the tokens, say.
    const Glimpse glimpse = TRY(Glimpse::of(tokens));
    TRY(refuse_foreign_contents(glimpse));
    return layout.error();
  }
  TokenSource source{.layout = layout.value()};
  source.files.push_back(std::move(tokens));
  source.files.push_back(std::move(index));
  return source;
}

Result<TokenSource> source_of(InputFile file, const Glimpse& glimpse,
                              std::optional<std::string_view> format, std::int64_t vocabulary) {
  if (is_megatron_index(glimpse)) {
    InputFile tokens = TRY(InputFile::open(partner_of(file.path(), ".bin", ".BIN"))
                               .within(fmt::format("{} is only Megatron's index", file.path())));
    return megatron_pair(std::move(tokens), std::move(file));
  }
  // A stated format is the way past an index that does not fit.
  std::optional<InputFile> index = TRY(megatron_index_beside(glimpse));
  if (index && (!format || read_megatron_index(*index, file).ok())) {
    return megatron_pair(std::move(file), std::move(*index));
  }
  TokenSource source{.layout = TRY(layout_of(glimpse, format, vocabulary))};
  source.files.push_back(std::move(file));
  return source;
}

Status check_stated_format(std::optional<std::string_view> format) {
  if (format && !token_type_called(*format) && format != text_format) {
    std::string names(text_format);
    for (const TokenType& type : token_types) {
      names += fmt::format(", {}", type.name);
    }
    return fail(Code::argument,
                "there is no data format `{}`; a file with a header needs none, and one without "
                "may be any of {}",
                *format, names);
  }
  return {};
}

std::optional<RecordFormat> record_format_of(const InputFile& file, const Glimpse& glimpse,
                                             std::optional<std::string_view> format) {
  if (is_tokenized_records(glimpse)) {
    return tokenized_records_format(glimpse);
  }
  if (format != text_format && is_json_lines_of_ids(file, glimpse)) {
    return json_lines_format();
  }
  return std::nullopt;
}

}  // namespace

Result<std::unique_ptr<DataFile>> open_data_file(const std::string& path, TokenLimits limits,
                                                 std::optional<std::int64_t> predictions,
                                                 std::optional<std::string_view> format) {
  if (limits.vocabulary < 1 || limits.positions < 1) {
    return fail(Code::argument, "the vocabulary ({}) and the positions ({}) must be at least 1",
                limits.vocabulary, limits.positions);
  }
  if (predictions && *predictions < 1) {
    return fail(Code::argument, "a row cannot have {} predictions", *predictions);
  }
  TRY(check_stated_format(format));
  InputFile file = TRY(InputFile::open(path));
  const Glimpse glimpse = TRY(Glimpse::of(file));
  if (std::optional<RecordFormat> records = record_format_of(file, glimpse, format)) {
    const std::int64_t limit = predictions.value_or(limits.positions);
    if (limit > limits.positions) {
      return fail(Code::argument,
                  "cannot allow the records of {} a length of {}: the model has only {} positions",
                  path, limit, limits.positions);
    }
    return std::unique_ptr<DataFile>(std::make_unique<RecordFile>(
        TRY(RecordFile::open(std::move(file), std::move(*records), limits.vocabulary, limit))));
  }
  TokenSource source = TRY(source_of(std::move(file), glimpse, format, limits.vocabulary));
  source.path = path;
  return std::unique_ptr<DataFile>(
      std::make_unique<TokenFile>(TRY(TokenFile::open(std::move(source), limits, predictions))));
}

Result<bool> needs_tokenizer(const std::string& path, std::optional<std::string_view> format,
                             std::int64_t vocabulary) {
  TRY(check_stated_format(format));
  InputFile file = TRY(InputFile::open(path));
  const Glimpse glimpse = TRY(Glimpse::of(file));
  if (record_format_of(file, glimpse, format)) {
    return is_tokenized_records(glimpse) ? Result<bool>(false) : has_line_of_text(file);
  }
  const bool has_header = is_npy(glimpse) || has_llm_c_header(glimpse) || is_safetensors(glimpse);
  if (has_header || source_of(std::move(file), glimpse, format, vocabulary).ok()) {
    return false;
  }
  if (format == text_format || holds_records(glimpse)) {
    return true;
  }
  // A model of bytes has no tokenizer, and the refusal says more than the lack of one would.
  const bool is_named_as_tokens =
      glimpse.ending == ".bin" || glimpse.ending == ".npy" || glimpse.ending == ".safetensors";
  return vocabulary != 256 && !format && !is_named_as_tokens && may_hold_text(glimpse);
}

}  // namespace headrace::models
