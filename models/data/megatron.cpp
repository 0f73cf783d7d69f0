// Megatron's pair. The .bin is the sequences end to end. The .idx has a signature, a version, a
// dtype and the counts of sequences and documents; then each sequence's int32 length, each one's
// int64 offset in bytes, and each document's int64 first sequence.
#include "models/data/formats.hpp"

namespace headrace::models {
namespace {

constexpr std::string_view megatron_signature{"MMIDIDX\0\0", 9};
constexpr std::string_view older_signature{"TNTIDX\0\0", 8};

std::optional<DType> megatron_dtype(int code) {
  switch (code) {
    case 1: return DType::u8;
    case 2: return DType::i8;
    case 3: return DType::i16;
    case 4: return DType::i32;
    case 5: return DType::i64;
    case 8: return DType::u16;
    default: return std::nullopt;  // 6 and 7 are floats.
  }
}

template <typename Integer>
Result<Integer> integer_in(const InputFile& file, std::uint64_t offset) {
  Integer value = 0;
  TRY(file.read(offset, std::as_writable_bytes(std::span(&value, 1))));
  return value;
}

}  // namespace

bool is_megatron_index(const Glimpse& file) {
  return file.head.starts_with(megatron_signature) || file.head.starts_with(older_signature);
}

Result<TokenLayout> read_megatron_index(const InputFile& index, const InputFile& tokens) {
  const auto unusable = [&](std::string_view reason) {
    return fail(Code::file,
                "Megatron's index {} {}; to read {} without it, give that and state its width (as "
                "in --data-format int32)",
                index.path(), reason, tokens.path());
  };
  constexpr std::uint64_t header_bytes = 34;
  const Glimpse header = TRY(Glimpse::of(index));
  if (!header.head.starts_with(megatron_signature) || header.integer_at<std::uint64_t>(9) != 1) {
    return unusable("is not in version 1 of the `mmap` format");
  }
  const int code = header.integer_at<std::uint8_t>(17);
  const std::optional<DType> dtype = megatron_dtype(code);
  if (!dtype) {
    return unusable(fmt::format("has the dtype code {}, which is not that of an integer", code));
  }
  const auto sequences = header.integer_at<std::uint64_t>(18);
  const auto documents = header.integer_at<std::uint64_t>(26);
  if (sequences == 0 || sequences > index.size() || documents > index.size() ||
      header_bytes + (12 * sequences) + (8 * documents) > index.size()) {
    return unusable("is empty, truncated or damaged");
  }
  const std::uint64_t offsets = header_bytes + (4 * sequences);
  const auto last_length = TRY(integer_in<std::uint32_t>(index, offsets - 4));
  const auto last_offset = TRY(integer_in<std::uint64_t>(index, offsets + (8 * (sequences - 1))));
  const std::uint64_t needed = last_offset + (last_length * size_of(*dtype));
  if (needed != tokens.size() || needed % size_of(*dtype) != 0) {
    return unusable(
        fmt::format("describes {} bytes of tokens and there are {}, so they are "
                    "truncated or are another index's",
                    needed, tokens.size()));
  }
  return TokenLayout{
      .description =
          fmt::format("a stream of {} tokens with Megatron's index", token_type_name(*dtype)),
      .ids = {.dtype = *dtype, .count = static_cast<std::int64_t>(needed / size_of(*dtype))}};
}

}  // namespace headrace::models
