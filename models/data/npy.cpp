// NumPy's format: a signature, a version, the length of a Python dictionary, that, then the data.
#include <charconv>

#include "models/data/formats.hpp"
#include "tensor/layout.hpp"

namespace headrace::models {
namespace {

constexpr std::string_view npy_signature = "\x93NUMPY";

std::string_view after_any(std::string_view text, std::string_view skipped) {
  return text.substr(std::min(text.find_first_not_of(skipped), text.size()));
}

// The dictionary from the key's value on. The keys may come in any order and either kind of quotes.
std::string_view npy_value(std::string_view dictionary, std::string_view key) {
  const std::size_t place = dictionary.find(key);
  if (place == std::string_view::npos) {
    return {};
  }
  return after_any(dictionary.substr(place + key.size()), "'\": ");
}

// For example <u2, with its closing quote.
std::optional<DType> npy_dtype(std::string_view descr) {
  descr = after_any(descr, "<>|=");
  if (descr.size() < 3 || (descr[0] != 'i' && descr[0] != 'u') ||
      (descr[2] != '\'' && descr[2] != '"')) {
    return std::nullopt;
  }
  return token_type_called(
      fmt::format("{}int{}", descr[0] == 'u' ? "u" : "", (descr[1] - '0') * 8));
}

std::optional<std::vector<std::int64_t>> npy_shape(std::string_view tuple) {
  if (!tuple.starts_with('(')) {
    return std::nullopt;
  }
  std::vector<std::int64_t> shape;
  // Python 2 wrote an L after a long.
  for (tuple = after_any(tuple, "( "); !tuple.starts_with(')'); tuple = after_any(tuple, "L, ")) {
    const auto [end, problem] =
        std::from_chars(tuple.data(), tuple.data() + tuple.size(), shape.emplace_back());
    if (problem != std::errc()) {
      return std::nullopt;
    }
    tuple.remove_prefix(static_cast<std::size_t>(end - tuple.data()));
  }
  return shape;
}

}  // namespace

bool is_npy(const Glimpse& file) { return file.head.starts_with(npy_signature); }

Result<TokenLayout> read_npy_header(const Glimpse& file) {
  const int version = file.integer_at<std::uint8_t>(npy_signature.size());
  if (version < 1 || version > 3) {
    return fail(Code::file, "{} is a .npy file of version {}, and only 1 to 3 are known", file.path,
                version);
  }
  const std::size_t start = version == 1 ? 10 : 12;
  const std::size_t length =
      version == 1 ? file.integer_at<std::uint16_t>(8) : file.integer_at<std::uint32_t>(8);
  if (start + length > file.head.size()) {
    return fail(Code::file, "{} is truncated, or is no plain array: its header needs {} bytes",
                file.path, start + length);
  }
  const std::string_view dictionary = std::string_view(file.head).substr(start, length);
  const std::string_view descr = npy_value(dictionary, "descr");
  const std::string_view order = npy_value(dictionary, "fortran_order");
  const auto shape = npy_shape(npy_value(dictionary, "shape"));
  if (descr.empty() || !shape || !(order.starts_with("True") || order.starts_with("False"))) {
    return fail(Code::file, "{} is damaged: its header does not describe an array", file.path);
  }
  const std::optional<DType> dtype = npy_dtype(descr);
  if (!dtype) {
    return fail(Code::file,
                "{} holds {}, but tokens must be integers; save an array of int32, padding or "
                "joining rows of different lengths",
                file.path,
                descr.starts_with('[')    ? "records"
                : descr.starts_with("|O") ? "Python objects"
                                          : "the dtype " + std::string(descr.substr(0, 3)));
  }
  const Layout array = TRY(Layout::make(*dtype, *shape).within(file.path));
  if (shape->size() != 1 && shape->size() != 2) {
    return fail(Code::file, "{} is {}, but must be a stream [tokens] or [rows, length]", file.path,
                to_string(array));
  }
  const bool has_rows = shape->size() == 2;
  if (has_rows && order.starts_with("True")) {
    return fail(Code::file, "{} is in Fortran's order; save numpy.ascontiguousarray of it",
                file.path);
  }
  if (const std::uint64_t needed = start + length + array.bytes(); needed != file.size) {
    return fail(Code::file, "{} {}: it has {} bytes, and its header describes {}", file.path,
                needed > file.size ? "is truncated" : "is damaged, or holds several arrays",
                file.size, needed);
  }
  return TokenLayout{
      .description = fmt::format("{} of {} tokens with NumPy's header",
                                 has_rows ? "rows" : "a stream", token_type_name(*dtype)),
      .ids = {.dtype = *dtype,
              .is_big_endian = descr.starts_with('>'),
              .offset = start + length,
              .count = array.elements()},
      .row_length = has_rows ? std::optional(shape->back()) : std::nullopt};
}

}  // namespace headrace::models
