#include "cli/train/identity.hpp"

namespace headrace::cli {
namespace {

Status check_same_adapter(const Entries& saved, const Entries& present) {
  for (const std::string& key : differing_keys(saved, present)) {
    if (key.starts_with("lora.")) {
      return fail(Code::mismatch,
                  "it was trained with `{}` {}, not {}; give the same --lora or --adapter, and the "
                  "same keys of headrace.lora",
                  key, value_of(saved, key).value_or("unset"),
                  value_of(present, key).value_or("unset"));
    }
  }
  return {};
}

Status check_same_quantization(const Entries& saved, const Entries& present) {
  constexpr const char* key = "quantization";
  const std::optional<std::string> earlier = value_of(saved, key);
  if (earlier == value_of(present, key)) {
    return {};
  }
  return fail(Code::mismatch,
              "it was trained {}, and must go on so; to train its adapter on other weights, begin "
              "a new job with --adapter OUT/adapter and another --out",
              earlier ? "with --quantize " + *earlier : "without --quantize");
}

// A key that only a later version knows cannot have been in use.
Status check_same_architecture(const Entries& saved, const Entries& present,
                               const std::string& folder) {
  for (const auto& [key, value] : saved) {
    if (const std::optional<std::string> other = value_of(present, key); other != value) {
      return fail(Code::mismatch,
                  "it was trained with `{}` {}, but the config.json in {} makes that {}; give the "
                  "same --model",
                  key, value, folder, other.value_or("unset"));
    }
  }
  return {};
}

}  // namespace

Status JobIdentity::check_continues(const JobIdentity& saved, const JobSettings& settings) const {
  if (data != saved.data) {
    return fail(Code::mismatch,
                "it was trained on other data than {} holds; give the same --data and, for text, "
                "the same tokenizer, or begin a new "
                "job with another --out",
                settings.data);
  }
  if (rows != saved.rows || predictions != saved.predictions) {
    return fail(Code::mismatch,
                "it was trained on {} rows of {} predictions, not {} of {}; give the same "
                "--seq-len and --data-format, and for records the same --long-records",
                saved.rows, saved.predictions, rows, predictions);
  }
  if (is_shuffled != saved.is_shuffled) {
    return fail(Code::mismatch, "it was trained {} --no-shuffle, and must go on so",
                saved.is_shuffled ? "without" : "with");
  }
  TRY(check_same_adapter(saved.architecture, architecture));
  TRY(check_same_quantization(saved.architecture, architecture));
  TRY(check_same_architecture(saved.architecture, architecture, settings.model));
  if (weights != saved.weights && !settings.adapter.empty()) {
    return fail(Code::mismatch,
                "it began from other weights than {} and {} hold; give the same --model and "
                "--adapter (a job that replaces its own keeps it in OUT/superseded)",
                settings.model, settings.adapter);
  }
  if (weights != saved.weights && saved.weights == 0) {
    return fail(Code::mismatch,
                "it began from random weights, not from those in {}; give the same --model, or "
                "begin a new job with another --out",
                settings.model);
  }
  if (weights != saved.weights) {
    return fail(
        Code::mismatch,
        "it began from other weights than {} holds; give the same --model (a job that "
        "replaces its own keeps it in OUT/superseded), or begin a new job with another --out",
        settings.model);
  }
  return {};
}

}  // namespace headrace::cli
