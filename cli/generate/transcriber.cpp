#include "cli/generate/transcriber.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/directory.hpp"
#include "cli/helper/helper.hpp"

namespace headrace::cli {
namespace {

Result<std::vector<std::int64_t>> parse_ids(const std::string& list) {
  std::vector<std::int64_t> ids;
  std::istringstream items(list);
  for (std::string item; std::getline(items >> std::ws, item, ',');) {
    const char* end = item.data() + item.size();
    const std::from_chars_result read = std::from_chars(item.data(), end, ids.emplace_back());
    if (read.ec != std::errc() || read.ptr != end) {
      return fail(Code::argument, "--prompt-ids must be a list such as 1,2,3, but has \"{}\"",
                  item);
    }
  }
  return ids;
}

// Without its files, `transformers` would make up a tokenizer that knows no word.
bool has_tokenizer(const std::string& folder) {
  constexpr const char* names = "@(tokenizer.json|tokenizer.model*|vocab.*|tekken.json|*.tiktoken)";
  std::error_code ignored;
  return std::ranges::any_of(list_directory(folder, ignored),
                             [](const std::filesystem::path& path) {
                               return fnmatch(names, path.filename().c_str(), FNM_EXTMATCH) == 0;
                             });
}

class IdTranscriber final : public Transcriber {
 public:
  explicit IdTranscriber(std::string list) : list_(std::move(list)) {}

  Result<std::vector<std::int64_t>> prompt() override { return parse_ids(list_); }

  Result<std::string> add(std::int64_t token) override {
    return fmt::format("{}{}", std::exchange(separator_, ","), token);
  }

 private:
  std::string list_;
  const char* separator_ = "";
};

class ByteTranscriber final : public Transcriber {
 public:
  explicit ByteTranscriber(const std::string& text) : bytes_(text.begin(), text.end()) {}

  Result<std::vector<std::int64_t>> prompt() override {
    return std::vector<std::int64_t>(bytes_.begin(), bytes_.end());
  }

  Result<std::string> add(std::int64_t token) override {
    return std::string(1, static_cast<char>(token));
  }

 private:
  std::vector<std::uint8_t> bytes_;
};

class TokenizerTranscriber final : public Transcriber {
 public:
  explicit TokenizerTranscriber(Helper helper) : helper_(std::move(helper)) {}

  Result<std::vector<std::int64_t>> prompt() override {
    return parse_ids(TRY(helper_.answer().within("cannot tokenize the prompt")));
  }

  Result<std::string> add(std::int64_t token) override {
    return helper_.ask(std::to_string(token));
  }

  Result<std::string> finish() override { return helper_.ask(""); }

 private:
  Helper helper_;
};

}  // namespace

Result<std::unique_ptr<Transcriber>> Transcriber::open(const JobOptions& options,
                                                       const headrace_model& model) {
  using Opened = std::unique_ptr<Transcriber>;
  const GenerationOptions& generation = options.generation;
  if (generation.prompt_ids) {
    return Opened(std::make_unique<IdTranscriber>(*generation.prompt_ids));
  }
  const std::string prompt = generation.prompt.value_or("");
  if (has_tokenizer(options.model_folder())) {
    Helper helper = TRY(Helper::start(
        {"converse", options.model_folder(), generation.is_raw ? "raw" : "chat", prompt}));
    return Opened(std::make_unique<TokenizerTranscriber>(std::move(helper)));
  }
  if (constexpr std::int64_t byte_values = 256; headrace_model_vocabulary(&model) == byte_values) {
    return Opened(std::make_unique<ByteTranscriber>(prompt));
  }
  return fail(Code::file,
              "--prompt needs a tokenizer, but {} has no tokenizer.json; put the model's tokenizer "
              "files there, or give --prompt-ids",
              options.model);
}

}  // namespace headrace::cli
