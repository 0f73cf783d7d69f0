#include "models/hugging_face/companions.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/directory.hpp"

namespace headrace::models {
namespace {

namespace fs = std::filesystem;

constexpr const char* templates_folder = "additional_chat_templates";

// A GPT-2 for another language often has another family's tokenizer.
constexpr std::array companion_patterns{
    "generation_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "emoji.json",
    "bpe.codes",
    "tekken.json",
    "tokenizer.model",
    "tokenizer.model.v[0-9]",
    "tiktoken.model",
    "*.tiktoken",
    "spiece.model",
    "spm.model",
    "sentencepiece*.model",
    "tokenization_*.py",
};

bool is_companion(const fs::path& name) {
  return std::ranges::any_of(companion_patterns, [&](const char* pattern) {
    return fnmatch(pattern, name.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0;
  });
}

}  // namespace

Result<std::vector<Companion>> open_companions(const fs::path& folder) {
  std::vector<Companion> companions;
  for (const fs::path& subfolder : {fs::path(), fs::path(templates_folder)}) {
    std::error_code error;
    for (const fs::path& path : list_directory(folder / subfolder, error)) {
      if (const fs::path name = subfolder / path.filename(); is_companion(name)) {
        InputFile file = TRY(InputFile::open(path));
        companions.push_back({.name = name, .file = std::move(file)});
      }
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      return fail(Code::file, "cannot list {}: {}", (folder / subfolder).string(), error.message());
    }
  }
  return companions;
}

Status copy_companion(const Companion& companion, const fs::path& folder) {
  const fs::path path = folder / companion.name;
  std::error_code ignored;  // Creating the file says what is wrong.
  fs::create_directories(path.parent_path(), ignored);
  AtomicFile copy = TRY(AtomicFile::create(path));

  constexpr std::uint64_t block_bytes = 1U << 20U;
  const std::uint64_t size = companion.file.size();
  std::vector<std::byte> block;
  for (std::uint64_t offset = 0; offset < size; offset += block_bytes) {
    block.resize(std::min(block_bytes, size - offset));
    TRY(companion.file.read(offset, block));
    TRY(copy.write(block));
  }
  return std::move(copy).commit();
}

}  // namespace headrace::models
