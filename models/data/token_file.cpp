#include "models/data/token_file.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/hash.hpp"
#include "base/sizes.hpp"

namespace headrace::models {
namespace {

static_assert(std::endian::native == std::endian::little);

// The narrow values lie packed at the start of `tokens`. Going backwards overwrites none too soon.
template <typename Narrow>
void widen_in_place(std::span<std::int64_t> tokens) {
  const std::byte* packed = std::as_bytes(tokens).data();
  for (std::size_t index = tokens.size(); index-- > 0;) {
    Narrow token{};
    std::memcpy(&token, packed + (index * sizeof token), sizeof token);
    tokens[index] = token;  // NOLINT(bugprone-signed-char-misuse): an int8 is a number here.
  }
}

void widen(DType dtype, std::span<std::int64_t> tokens) {
  switch (dtype) {
    case DType::u8: return widen_in_place<std::uint8_t>(tokens);
    case DType::u16: return widen_in_place<std::uint16_t>(tokens);
    case DType::u32: return widen_in_place<std::uint32_t>(tokens);
    case DType::i8: return widen_in_place<std::int8_t>(tokens);
    case DType::i16: return widen_in_place<std::int16_t>(tokens);
    case DType::i32: return widen_in_place<std::int32_t>(tokens);
    default: return;
  }
}

}  // namespace

Result<TokenFile> TokenFile::open(TokenSource source, TokenLimits limits,
                                  std::optional<std::int64_t> predictions) {
  const std::string path = source.path;
  TokenFile tokens(std::move(source.layout), limits.vocabulary);
  TRY(tokens.layout_.row_length
          ? tokens.count_rows(path, limits.positions, predictions)
          : tokens.cut_stream(path, limits.positions, predictions.value_or(limits.positions)));
  for (InputFile& file : source.files) {
    tokens.files_.push_back(TRY(WatchedFile::watch(std::move(file))));
  }
  return tokens;
}

Status TokenFile::cut_stream(const std::string& path, std::int64_t positions,
                             std::int64_t predictions) {
  if (predictions > positions) {
    return fail(Code::argument,
                "cannot cut {} into rows of {} tokens: the model has only {} positions", path,
                predictions, positions);
  }
  if (layout_.ids.count <= predictions) {
    return fail(Code::file,
                "{} is too short: it has {} tokens, and one row of {} predictions needs one more "
                "than that",
                path, layout_.ids.count, predictions);
  }
  predictions_ = predictions;
  rows_ = (layout_.ids.count - 1) / predictions;
  return {};
}

Status TokenFile::count_rows(const std::string& path, std::int64_t positions,
                             std::optional<std::int64_t> predictions) {
  const std::int64_t length = *layout_.row_length;
  if (layout_.ids.count == 0 || length < 2) {
    return fail(Code::file,
                "{} is too short: it has {} tokens in rows of {}, and needs a row of two tokens",
                path, layout_.ids.count, length);
  }
  // A row's last token is only predicted, and so needs no position.
  predictions_ = length - 1;
  rows_ = layout_.ids.count / length;
  if (predictions_ > positions) {
    return fail(Code::file, "{} has rows of {} tokens, but the model has only {} positions", path,
                length, positions);
  }
  if (predictions && *predictions != predictions_) {
    return fail(Code::argument,
                "{} has rows of {} tokens, which give {} predictions, not {}; a sequence length "
                "can be chosen only for streams and text",
                path, length, predictions_, *predictions);
  }
  return {};
}

DataSize TokenFile::size() const {
  const std::int64_t tokens = rows_ * predictions_;
  return {.rows = rows_, .predictions = predictions_, .tokens = tokens, .labels = tokens};
}

Result<Record> TokenFile::read(std::int64_t row) const {
  const Tokens tokens = TRY(read_tokens(
      {.first = row * layout_.row_length.value_or(predictions_), .count = predictions_ + 1}));
  const Entries& labels = tokens.labels.empty() ? tokens.ids : tokens.labels;
  Record record;
  for (std::size_t index = 0; index < tokens.ids.size(); ++index) {
    if (tokens.ids[index] != Tokens::padding) {
      record.ids.push_back(tokens.ids[index]);
      record.labels.push_back(labels[index]);
    }
  }
  return record;
}

Status TokenFile::check_every_token() const {
  if (!layout_.row_length && layout_.ids.dtype == DType::u8 && vocabulary_ >= 256) {
    return {};
  }
  const auto block = round_up<std::int64_t>(1 << 13, layout_.row_length.value_or(1));
  for (std::int64_t first = 0; first < layout_.ids.count; first += block) {
    TRY(read_tokens({.first = first,
                     .count = std::min(block, layout_.ids.count - first),
                     .is_watched = false}));
  }
  return {};
}

Status TokenFile::check_unchanged() const {
  for (const WatchedFile& file : files_) {
    TRY(file.check_unchanged());
  }
  return {};
}

// Jobs store this, so it must not change.
Result<std::uint64_t> TokenFile::fingerprint() const {
  std::uint64_t fingerprint = TRY(files_.front().fingerprint());
  for (const WatchedFile& file : std::span(files_).subspan(1)) {
    fingerprint = mix(fingerprint, TRY(file.fingerprint()));
  }
  return fingerprint;
}

Result<TokenFile::Tokens> TokenFile::read_tokens(Stretch stretch) const {
  const Entries is_real =
      layout_.attention_mask ? TRY(read_mask(*layout_.attention_mask, stretch)) : Entries();
  Tokens tokens{.ids = TRY(read_ids(layout_.ids, stretch, is_real, Tokens::padding))};
  TRY(check_assumptions(stretch, tokens.ids));
  if (layout_.labels) {
    tokens.labels = TRY(read_ids(*layout_.labels, stretch, is_real, ignored_label));
  } else if (!layout_.label_masks.empty()) {
    tokens.labels = tokens.ids;
  }
  for (const Column& column : layout_.label_masks) {
    const Entries is_labelled = TRY(read_mask(column, stretch));
    std::ranges::transform(tokens.labels, is_labelled, tokens.labels.begin(),
                           [](std::int64_t label, std::int64_t counts) {
                             return counts != 0 ? label : ignored_label;
                           });
  }
  return tokens;
}

Result<TokenFile::Entries> TokenFile::read_column(const Column& column, Stretch stretch) const {
  Entries entries(static_cast<std::size_t>(stretch.count));
  const std::size_t width = size_of(column.dtype);
  const std::uint64_t offset = column.offset + (static_cast<std::uint64_t>(stretch.first) * width);
  const auto bytes = std::as_writable_bytes(std::span(entries)).first(entries.size() * width);
  const WatchedFile& file = files_.front();
  TRY(stretch.is_watched ? file.read(offset, bytes) : file.unwatched().read(offset, bytes));
  for (std::size_t first = 0; column.is_big_endian && first < bytes.size(); first += width) {
    std::ranges::reverse(bytes.subspan(first, width));
  }
  widen(column.dtype, entries);
  return entries;
}

Result<TokenFile::Entries> TokenFile::read_mask(const Column& column, Stretch stretch) const {
  Entries mask = TRY(read_column(column, stretch));
  const auto stray =
      std::ranges::find_if(mask, [](std::int64_t entry) { return entry != 0 && entry != 1; });
  if (stray != mask.end()) {
    return fail(Code::file,
                "{}: {} is {}, but a mask holds only 0 and 1; if it numbers the sequences of "
                "packed rows, give each a row of its own",
                path(), place_of(column, stretch.first + (stray - mask.begin())), *stray);
  }
  return mask;
}

// What the mask hides becomes `masked`, and may be anything: a padding id that the model lacks,
// say.
Result<TokenFile::Entries> TokenFile::read_ids(const Column& column, Stretch stretch,
                                               const Entries& mask, std::int64_t masked) const {
  Entries ids = TRY(read_column(column, stretch));
  for (std::size_t index = 0; index < ids.size(); ++index) {
    std::int64_t& id = ids[index];
    if (!mask.empty() && mask[index] == 0) {
      id = masked;
    } else if ((id < 0 || id >= vocabulary_) && (id != ignored_label || masked != ignored_label)) {
      return fail(Code::file, "{}: token {} at {} is outside the model's vocabulary of {}", path(),
                  id, place_of(column, stretch.first + static_cast<std::int64_t>(index)),
                  vocabulary_);
    }
  }
  return ids;
}

// The model counts a row's real tokens from 0, and knows one type of token.
Status TokenFile::check_assumptions(Stretch stretch, const Entries& ids) const {
  const auto check = [&](const Column& column, std::int64_t step, const char* way_out) -> Status {
    const Entries entries = TRY(read_column(column, stretch));
    std::int64_t assumed = 0;
    for (std::int64_t index = 0; index < stretch.count; ++index) {
      const auto place = static_cast<std::size_t>(index);
      assumed = index % *layout_.row_length == 0 ? 0 : assumed;
      if (ids[place] == Tokens::padding) {
        continue;
      }
      if (entries[place] != assumed) {
        return fail(Code::file, "{}: {} is {}, but the model can take only {} there; {}", path(),
                    place_of(column, stretch.first + index), entries[place], assumed, way_out);
      }
      assumed += step;
    }
    return {};
  };
  if (layout_.positions) {
    TRY(check(*layout_.positions, 1,
              "if rows are packed, give each sequence a row of its own, or leave that tensor out "
              "to let them attend to each other"));
  }
  return layout_.token_types ? check(*layout_.token_types, 0, "leave that tensor out") : Status{};
}

std::string TokenFile::place_of(const Column& column, std::int64_t index) const {
  if (!layout_.row_length) {
    return fmt::format("index {}", index);
  }
  return fmt::format("{}[{}, {}]", column.name, index / *layout_.row_length,
                     index % *layout_.row_length);
}

}  // namespace headrace::models
