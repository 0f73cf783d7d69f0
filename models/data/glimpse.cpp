#include "models/data/glimpse.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

namespace headrace::models {
namespace {

using namespace std::string_view_literals;

constexpr std::uint64_t glimpse_bytes = 1 << 16;

constexpr std::string_view unpack_it = "unpack it first";
constexpr std::string_view export_text = "save its text as a plain UTF-8 file";
constexpr std::string_view export_column =
    "save it as JSON Lines, CSV or Parquet, or its tokens as a .npy or .safetensors file";
constexpr std::string_view export_array = "save its tokens as a .npy or .safetensors file";
constexpr std::string_view unpack_or_tokenize =
    "unpack it first, or have the command `headrace` read it with the model's tokenizer";
constexpr std::string_view tokenize_it =
    "the command `headrace` reads it with the model's tokenizer, and `headrace tokenize` writes it "
    "as JSON Lines of `input_ids`, which any program can open; to train on its very bytes, state "
    "the format `text` (--data-format text)";
constexpr std::string_view give_tokens = "give a file of text or tokens";

struct ForeignKind {
  std::string_view name;
  std::string_view way_out;
  std::string_view endings;  // Each followed by a space.
  std::string_view signature;
  std::size_t signature_offset = 0;
  bool looks_like_text = false;
};

// A signature has three bytes or more, so that tokens do not spell it by chance. The first kind
// that fits gives the name, and one that fits by both its ending and its signature goes before the
// rest.
constexpr auto foreign_kinds = std::to_array<ForeignKind>({
    {"a Git LFS pointer", "fetch the file that it stands for with `git lfs pull`", "",
     "version https://git-lfs", 0, true},
    {"a git-annex pointer", "fetch the file that it stands for with `git annex get`", "",
     "/annex/objects/", 0, true},
    {"a DVC pointer", "fetch the file that it stands for with `dvc pull`", ".dvc ", ""},
    {"a gzip file", unpack_or_tokenize, ".gz ", "\x1f\x8b\x08"},
    {"a gzip file of a tar archive", unpack_it, ".tgz ", "\x1f\x8b\x08"},
    {"a bzip2 file", unpack_it, ".bz2 ", "1AY&SY", 4},
    {"an xz file", unpack_it, ".xz ", "\xfd\x37zXZ"},
    {"an LZMA file", unpack_it, ".lzma ", "\x5d\0\0\x80\0"sv},
    {"a Zstandard file", unpack_it, ".zst .zstd ", "\x28\xb5\x2f\xfd"},
    {"an LZ4 file", unpack_it, ".lz4 ", "\x04\x22\x4d\x18"},
    {"a Brotli file", unpack_it, ".br ", ""},
    {"a 7-Zip archive", unpack_it, ".7z ", "7z\xbc\xaf"},
    {"a RAR archive", unpack_it, ".rar ", "Rar!\x1a"},
    {"a tar archive", unpack_it, ".tar ", "ustar", 257},
    {"a zip archive, as .docx, .npz and torch.save's files are too",
     "unpack it, or save its text or tokens in a file of their own", ".zip ", "PK\x03\x04"},
    {"a Word document (.docx)", export_text, ".docx ", "PK\x03\x04"},
    {"an office document or e-book", export_text, ".odt .pptx .epub .pages ", "PK\x03\x04"},
    {"a spreadsheet", export_column, ".xlsx .ods ", "PK\x03\x04"},
    {"a NumPy .npz archive", export_array, ".npz ", "PK\x03\x04"},
    {"a file of torch.save", export_array, ".pt .pth .ckpt ", "PK\x03\x04"},
    {"a file of torch.save", export_array, "", "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"},
    {"a Python pickle", export_array, ".pkl .pickle .joblib ", ""},
    {"a Microsoft Office document", export_text, ".doc .xls .ppt ", "\xd0\xcf\x11\xe0"},
    {"a PDF document", export_text, ".pdf ", "%PDF-", 0, true},
    {"an RTF document", export_text, ".rtf ", "{\\rtf1", 0, true},
    {"a Parquet file", tokenize_it, ".parquet .pq ", "PAR1"},
    {"an Arrow file", export_column, ".feather ", "ARROW1"},
    {"an Arrow stream", export_column, ".arrow ", "\xff\xff\xff\xff"},
    {"an Avro file", export_column, ".avro ", "Obj\x01"},
    {"an ORC file", export_column, ".orc ", ""},
    {"an HDF5 file", export_column, ".h5 .hdf5 ", "\x89HDF"},
    {"an SQLite database", export_column, ".sqlite ", "SQLite format 3"},
    {"a file of binary records", export_column, ".tfrecord .tfrecords .mds ", ""},
    {"a file of JSON records", tokenize_it, ".json .jsonl .ndjson ", ""},
    {"a Jupyter notebook", "save its text as a plain UTF-8 file, or state the format `text`",
     ".ipynb ", ""},
    {"a table of CSV or TSV records", tokenize_it, ".csv .tsv ", ""},
    {"llm.c's file of multiple-choice questions", give_tokens, "", "\x8a\xd8\x34\x01"},
    {"llm.c's file of weights", give_tokens, "", "\xc6\xd7\x34\x01"},
    {"llm.c's tokenizer", give_tokens, "", "\xc8\xd7\x34\x01"},
    {"a GGUF model", give_tokens, ".gguf ", "GGUF"},
    {"a PNG image", give_tokens, ".png ", "\x89PNG"},
    {"a JPEG image", give_tokens, ".jpg .jpeg ", "\xff\xd8\xff"},
});

Error refusal_of(const Glimpse& file, const ForeignKind& kind) {
  return fail(Code::file, "{} is {}, not plain text or tokens; {}", file.path, kind.name,
              kind.way_out);
}

// A stray control character does not spoil a text. A tenth of random bytes are such characters.
bool is_text(std::string_view bytes) {
  const auto controls = std::ranges::count_if(bytes, [](unsigned char byte) {
    return byte < ' ' &&
           "\b\t\n\v\f\r\x1a\x1b"sv.find(static_cast<char>(byte)) == std::string::npos;
  });
  return controls * 100 <= std::ssize(bytes);
}

std::string ending_of(const std::filesystem::path& path) {
  return in_lower_case(path.extension().string());
}

bool has_ending(const std::string& ending, const ForeignKind& kind) {
  return !ending.empty() && kind.endings.find(ending + ' ') != std::string_view::npos;
}

bool has_signature(const Glimpse& file, const ForeignKind& kind) {
  const std::string_view head = file.head;
  if (kind.signature.empty() || kind.signature_offset >= head.size() ||
      !head.substr(kind.signature_offset).starts_with(kind.signature)) {
    return false;
  }
  // A text may begin with "PAR1".
  return kind.looks_like_text ||
         !is_text(head.substr(0, kind.signature_offset + kind.signature.size() + 64));
}

// Its first two bytes alone are common tokens.
bool is_pickle(const Glimpse& file) {
  const auto protocol = file.integer_at<std::uint8_t>(1);
  const char opcode = file.integer_at<char>(2);
  return file.head.starts_with('\x80') && protocol >= 2 && protocol <= 5 &&
         "\x95]}(cX"sv.find(opcode) != std::string_view::npos && file.last_byte == '.';
}

// One document, which the glimpse may cut short, or one on each line.
bool is_json(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(text.starts_with(utf8_mark) ? utf8_mark.size() : 0);
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  if (!text.starts_with('{') && !text.starts_with('[')) {
    return false;
  }
  // The parser reads no further than its first complaint.
  std::istringstream stream{std::string(text)};
  if (nlohmann::json::accept(stream) || stream.rdbuf()->in_avail() <= 0) {
    return true;
  }
  const std::size_t line_end = text.find('\n');
  const std::size_t next = text.find_first_not_of(spaces, line_end);
  return next != std::string_view::npos && text[next] == text.front() &&
         nlohmann::json::accept(text.substr(0, line_end));
}

// In a stream of narrow tokens, those at even and at odd places are alike. Where they are the
// halves of wide ones, the upper halves stay below `upper_limit` and many of the lower ones are
// greater.
template <typename Half>
bool has_wide_tokens(const Glimpse& file, Half upper_limit) {
  constexpr std::size_t width = 2 * sizeof(Half);
  constexpr std::size_t convincing = 16;
  const std::size_t count = file.head.size() / width;
  Half greatest_upper = 0;
  for (std::size_t index = 0; index < count; ++index) {
    greatest_upper =
        std::max(greatest_upper, file.integer_at<Half>((index * width) + sizeof(Half)));
  }
  const Half small = greatest_upper == 0 ? 0 : 255;
  std::size_t greater = 0;
  for (std::size_t index = 0; index < count; ++index) {
    greater += file.integer_at<Half>(index * width) > small ? 1 : 0;
  }
  return greatest_upper < upper_limit &&
         greater >= std::clamp<std::size_t>(count / 4, 3, convincing);
}

// Floats that are whole numbers, and big-endian integers, begin with a zero byte.
bool has_other_numbers(const Glimpse& file) {
  constexpr std::size_t convincing = 16;
  std::size_t nonzero = 0;
  for (std::size_t offset = 0; offset + 8 <= file.head.size(); offset += 8) {
    if (file.head[offset] != 0) {
      return false;
    }
    nonzero += file.integer_at<std::uint16_t>(offset + 6) != 0 ? 1 : 0;
  }
  return nonzero >= convincing;
}

// Each of these is null for a file that does not seem foreign.

const ForeignKind* kind_by_contents(const Glimpse& file) {
  static constexpr ForeignKind pickle{"a Python pickle", export_array, "", ""};
  static constexpr ForeignKind json{"a file of JSON records", tokenize_it, "", ""};
  const ForeignKind* found = nullptr;
  for (const ForeignKind& kind : foreign_kinds) {
    if (has_signature(file, kind) && (found == nullptr || has_ending(file.ending, kind))) {
      found = &kind;
    }
  }
  if (found != nullptr) {
    return found;
  }
  if (is_pickle(file)) {
    return &pickle;
  }
  return is_text(file.head) && is_json(file.head) ? &json : nullptr;
}

const ForeignKind* kind_by_ending(const std::string& ending) {
  const auto* found = std::ranges::find_if(
      foreign_kinds, [&](const ForeignKind& kind) { return has_ending(ending, kind); });
  return found == foreign_kinds.end() ? nullptr : found;
}

const ForeignKind* kind_of(const Glimpse& file) {
  const ForeignKind* kind = kind_by_contents(file);
  return kind != nullptr ? kind : kind_by_ending(file.ending);
}

}  // namespace

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  });
  return lower;
}

Result<Glimpse> Glimpse::of(const InputFile& file) {
  if (file.size() == 0) {
    return fail(Code::file, "{} is empty", file.path());
  }
  Glimpse glimpse{.path = file.path(),
                  .ending = ending_of(file.path()),
                  .size = file.size(),
                  .head = std::string(std::min(file.size(), glimpse_bytes), '\0')};
  TRY(file.read(0, std::as_writable_bytes(std::span(glimpse.head))));
  TRY(file.read(file.size() - 1, std::as_writable_bytes(std::span(&glimpse.last_byte, 1))));
  return glimpse;
}

bool holds_records(const Glimpse& file) {
  const ForeignKind* kind = kind_of(file);
  if (kind != nullptr && kind->way_out == unpack_or_tokenize) {
    const std::filesystem::path path(file.path);
    kind = kind_by_ending(ending_of(file.ending == ".gz" ? path.stem() : path));
  }
  return kind != nullptr && kind->way_out == tokenize_it;
}

bool may_hold_text(const Glimpse& file) {
  if (const ForeignKind* kind = kind_of(file)) {
    return kind->way_out == unpack_or_tokenize;
  }
  return is_text(file.head) || !refuse_marked_unicode(file).ok();
}

Status refuse_foreign_contents(const Glimpse& file) {
  if (const ForeignKind* kind = kind_by_contents(file)) {
    return refusal_of(file, *kind);
  }
  return {};
}

Status refuse_foreign_ending(const Glimpse& file) {
  if (const ForeignKind* kind = kind_by_ending(file.ending)) {
    return fail(Code::file, "by its name, {}", refusal_of(file, *kind).message);
  }
  return {};
}

Status refuse_marked_unicode(const Glimpse& file) {
  const auto mark = file.integer_at<std::uint32_t>(0);
  const bool is_utf32 = mark == 0x0000feffU || mark == 0xfffe0000U;
  if (is_utf32 || file.head.starts_with("\xff\xfe") || file.head.starts_with("\xfe\xff")) {
    return fail(Code::file, "{} is {} text; save it as UTF-8", file.path,
                is_utf32 ? "UTF-32" : "UTF-16");
  }
  return {};
}

Status refuse_unless_text(const Glimpse& file) {
  if (is_text(file.head)) {
    return {};
  }
  return fail(Code::file,
              "{} is not plain text: it is binary, or UTF-16 or UTF-32 text. Save text as UTF-8; "
              "for tokens, state their width (as in --data-format uint16); to train on its very "
              "bytes, state the format `text`",
              file.path);
}

Status refuse_unless_uint16(const Glimpse& file) {
  const auto seems = [&](std::string_view what, std::string_view way_out) {
    return fail(Code::file,
                "{} seems to hold {}, but a .bin file with no header is read as uint16 tokens; {}, "
                "or state uint16 if it does hold those",
                file.path, what, way_out);
  };
  if (is_text(file.head)) {
    return seems("text", "state its format (--data-format text)");
  }
  if (has_wide_tokens<std::uint32_t>(file, 1)) {
    return seems("int64 tokens", "state their width (--data-format int64)");
  }
  // No vocabulary has 2^20 tokens.
  if (has_wide_tokens<std::uint16_t>(file, 16)) {
    return seems("uint32 or int32 tokens", "state their width (--data-format uint32)");
  }
  if (has_other_numbers(file)) {
    return seems("floats or big-endian integers", "save them as integers in a .npy file");
  }
  return {};
}

std::string unseen_bytes_of(const Glimpse& text) {
  const bool has_mark = text.head.starts_with(utf8_mark);
  const bool has_returns = text.head.find("\r\n") != std::string::npos;
  if (!has_mark && !has_returns) {
    return "";
  }
  return fmt::format(", with its {}{}{}", has_mark ? "byte order mark" : "",
                     has_mark && has_returns ? " and " : "", has_returns ? "CRLF line ends" : "");
}

}  // namespace headrace::models
