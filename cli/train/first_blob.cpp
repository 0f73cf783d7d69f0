#include "cli/train/first_blob.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/hash.hpp"

namespace headrace::cli {
namespace {

// Reads all of a file of up to 1 MiB, and that much of a larger one, evenly spread.
Result<std::uint64_t> sample_hash_of(const std::string& path) {
  constexpr std::uint64_t sample_blocks = 256;
  constexpr std::uint64_t block_bytes = 4096;
  const InputFile file = TRY(InputFile::open(path));
  const std::uint64_t stride = std::max(block_bytes, file.size() / sample_blocks);
  std::uint64_t hash = mix(0, file.size());
  std::string block;
  for (std::uint64_t offset = 0; offset < file.size(); offset += stride) {
    block.resize(std::min(block_bytes, file.size() - offset));
    TRY(file.read(offset, std::as_writable_bytes(std::span(block))));
    hash = mix(hash, block);
  }
  return hash;
}

Result<std::uint64_t> number_in(std::string_view blob, std::string_view name) {
  const std::string lines = fmt::format("\n{}", blob);
  const std::string opening = fmt::format("\n{} ", name);
  if (const std::size_t line = lines.find(opening); line != std::string::npos) {
    std::uint64_t value = 0;
    const char* digits = lines.data() + line + opening.size();
    if (std::from_chars(digits, lines.data() + lines.size(), value).ec == std::errc()) {
      return value;
    }
  }
  return fail(Code::mismatch, "it was not saved by headrace train, so its data is unknown");
}

}  // namespace

Result<std::int64_t> check_continues_first_blob(std::string_view blob, const JobRecord& job) {
  if (TRY(number_in(blob, "headrace-train")) > 1) {
    return fail(Code::mismatch, "it was saved by a later version of headrace train");
  }
  JobIdentity present = job.identity;
  present.data = TRY(sample_hash_of(job.settings.data));
  JobIdentity saved = present;
  saved.data = TRY(number_in(blob, "fingerprint"));
  saved.rows = static_cast<std::int64_t>(TRY(number_in(blob, "rows")));
  saved.predictions = static_cast<std::int64_t>(TRY(number_in(blob, "predictions")));
  saved.is_shuffled = TRY(number_in(blob, "shuffled")) != 0;
  TRY(present.check_continues(saved, job.settings));

  const std::string& config = job.settings.model_config;
  const Result<std::uint64_t> model = number_in(blob, "model");
  if (model.ok() && model.value() != mix(mix(0, config.size()), config)) {
    return fail(Code::mismatch,
                "it was trained with another config.json than the one in {}, and does not record "
                "what that said; give a --model with the very same file",
                job.settings.model);
  }
  return static_cast<std::int64_t>(TRY(number_in(blob, "batch")));
}

Status check_rate_was_not_left_out(const std::filesystem::path& log, const JobRecord& job) {
  constexpr double default_rate = 1e-3;
  const Entries& config = job.settings.config;
  if (value_of(config, "optimizer.params.lr") || value_of(config, "scheduler.type")) {
    return {};
  }
  std::ifstream file(log);
  std::string line;
  std::getline(file, line);
  const nlohmann::json step = nlohmann::json::parse(line, nullptr, false);
  if (!step.is_object() || !step.contains("lr") || step["lr"] == default_rate) {
    return {};
  }
  return fail(Code::mismatch,
              "it records no settings, but began at a learning rate of {}, not the default; give "
              "its --config and --set again",
              step["lr"].dump());
}

}  // namespace headrace::cli
