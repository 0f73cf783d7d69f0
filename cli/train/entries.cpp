#include "cli/train/entries.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

namespace headrace::cli {
namespace {

template <typename Change>
Entries with_paths(Entries config, const Change& change) {
  for (const char* key : {"headrace.schedule_file", "headrace.trace_path",
                          "tensorboard.output_path", "csv_monitor.output_path"}) {
    const auto path = nlohmann::json::parse(value_of(config, key).value_or(""), nullptr, false);
    if (!path.is_string() || path.get_ref<const std::string&>().empty() || path == "auto") {
      continue;
    }
    // A config holds only UTF-8, which the name of a folder need not be.
    const nlohmann::json changed = change(path.get<std::string>());
    const std::string text = changed.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
    if (nlohmann::json::parse(text) == changed) {
      config[key] = text;
    }
  }
  return config;
}

}  // namespace

Result<Entries> entries_in(std::string_view json_object) {
  const nlohmann::json object = nlohmann::json::parse(json_object, nullptr, false);
  if (!object.is_object()) {
    return fail(Code::internal, "not a JSON object: {}", json_object);
  }
  Entries entries;
  for (const auto& [key, value] : object.items()) {
    entries[key] = value.dump();
  }
  return entries;
}

std::optional<std::string> value_of(const Entries& entries, std::string_view key) {
  const auto entry = entries.find(key);
  return entry == entries.end() ? std::nullopt : std::optional(entry->second);
}

std::vector<std::string> differing_keys(const Entries& first, const Entries& second) {
  std::set<std::string> keys;
  for (const Entries* entries : {&first, &second}) {
    for (const auto& [key, value] : *entries) {
      if (value_of(first, key) != value_of(second, key)) {
        keys.insert(key);
      }
    }
  }
  return {keys.begin(), keys.end()};
}

std::string absolute_path(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  if (error) {
    return path;
  }
  const fs::path folder = fs::weakly_canonical(whole.parent_path(), error);
  if (error) {
    return whole;
  }
  return whole.has_filename() ? folder / whole.filename() : folder;
}

std::string absolute_folder(const std::string& path) { return absolute_path(path + "/"); }

Entries with_absolute_paths(Entries config) { return with_paths(std::move(config), absolute_path); }

Entries with_moved_paths(Entries config, const std::string& from, const std::string& to) {
  return with_paths(std::move(config), [&](const std::string& path) {
    const bool is_inside = (path + "/").starts_with(from + "/");
    return is_inside ? to + path.substr(from.size()) : path;
  });
}

}  // namespace headrace::cli
