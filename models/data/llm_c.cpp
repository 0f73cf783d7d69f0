// llm.c's format: 256 int32 that begin with a magic number, a version and a count, then the tokens.
#include "models/data/formats.hpp"

namespace headrace::models {
namespace {

struct LlmCKind {
  std::int32_t magic;
  std::int32_t version;
  DType dtype;
};

// For GPT-2's vocabulary, and for Llama 3's.
constexpr std::array<LlmCKind, 2> llm_c_kinds{
    {{20240520, 1, DType::u16}, {20240801, 7, DType::u32}}};

const LlmCKind* llm_c_kind_of(const Glimpse& file) {
  return std::ranges::find(llm_c_kinds, file.integer_at<std::int32_t>(0), &LlmCKind::magic);
}

}  // namespace

bool has_llm_c_header(const Glimpse& file) { return llm_c_kind_of(file) != llm_c_kinds.end(); }

Result<TokenLayout> read_llm_c_header(const Glimpse& file) {
  constexpr std::uint64_t header_bytes = 256 * sizeof(std::int32_t);
  const LlmCKind& kind = *llm_c_kind_of(file);
  if (const auto version = file.integer_at<std::int32_t>(4); version != kind.version) {
    return fail(Code::file, "{} has llm.c's header in version {}, and only {} is known", file.path,
                version, kind.version);
  }
  const auto count = file.integer_at<std::uint32_t>(8);
  if (const std::uint64_t needed = header_bytes + (count * size_of(kind.dtype));
      needed != file.size) {
    return fail(Code::file, "{} {}: it has {} bytes, and its llm.c header describes {}", file.path,
                needed > file.size ? "is truncated" : "is damaged, or is several files joined",
                file.size, needed);
  }
  return TokenLayout{.description = fmt::format("a stream of {} tokens with llm.c's header",
                                                token_type_name(kind.dtype)),
                     .ids = {.dtype = kind.dtype, .offset = header_bytes, .count = count}};
}

}  // namespace headrace::models
