#include "cli/train/config_entries.hpp"

namespace headrace::cli {

Result<Entries> entries_of(const headrace_config& config) {
  std::int64_t size = TRY(get<std::int64_t>(headrace_config_to_json, &config, nullptr, 0));
  std::string text(static_cast<std::size_t>(size), '\0');
  TRY(check(headrace_config_to_json(&config, text.data(), size + 1, &size)));
  return entries_in(text);
}

Status assign_entries(headrace_config& config, const Entries& entries) {
  for (const auto& [key, value] : TRY(entries_of(config))) {
    if (!entries.contains(key)) {
      TRY(check(headrace_config_set(&config, key.c_str(), "null")));
    }
  }
  const Entries present = TRY(entries_of(config));
  for (const auto& [key, value] : entries) {
    if (value_of(present, key) != value) {
      TRY(check(headrace_config_set(&config, key.c_str(), value.c_str())));
    }
  }
  return {};
}

bool has(const headrace_config& config, const char* key) {
  return headrace_config_has(&config, key) != 0;
}

Status set_default(headrace_config& config, const char* key, std::int64_t value) {
  return check(headrace_config_set_default(&config, key, std::to_string(value).c_str()));
}

Result<std::int64_t> integer_of(const headrace_config& config, const char* key) {
  return get<std::int64_t>(headrace_config_get_integer, &config, key);
}

Result<bool> uses_gpu(const headrace_config& config) {
  const std::string_view device =
      TRY(get<const char*>(headrace_config_get_text, &config, "headrace.device"));
  return device == "cuda";
}

Result<std::int64_t> integer_or_one(const headrace_config& config, const char* key) {
  return has(config, key) ? integer_of(config, key) : 1;
}

std::string in_quotes(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_plain =
        static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\';
    result +=
        is_plain ? std::string(1, letter) : fmt::format("\\u{:04x}", static_cast<int>(letter));
  }
  return '"' + result + '"';
}

}  // namespace headrace::cli
