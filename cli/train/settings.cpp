#include "cli/train/settings.hpp"

#include <fmt/format.h>

#include <filesystem>

namespace headrace::cli {
namespace {

template <typename T>
std::string show_setting(const T& value) {
  return fmt::to_string(value);
}

template <typename T>
std::string show_setting(const std::optional<T>& value) {
  return value ? fmt::to_string(*value) : "default";
}

}  // namespace

JobSettings with_absolute_paths(JobSettings settings) {
  settings.config = with_absolute_paths(std::move(settings.config));
  if (settings.model_snapshot.empty()) {
    settings.model = absolute_path(settings.model);
  }
  if (settings.adapter_snapshot.empty() && !settings.adapter.empty()) {
    settings.adapter = absolute_path(settings.adapter);
  }
  settings.model_snapshot = std::filesystem::path(settings.model_snapshot).filename();
  settings.adapter_snapshot = std::filesystem::path(settings.adapter_snapshot).filename();
  settings.data = absolute_path(settings.data);
  if (settings.evaluation_data) {
    settings.evaluation_data = absolute_path(*settings.evaluation_data);
  }
  return settings;
}

std::vector<std::string> changes_between(const JobSettings& earlier, const JobSettings& later) {
  std::vector<std::string> changes;
  const auto compare = [&](std::string_view name, const auto& before, const auto& after) {
    if (before != after) {
      changes.push_back(
          fmt::format("{}: {} -> {}", name, show_setting(before), show_setting(after)));
    }
  };
  for_each_setting(
      [&](const char* name, auto member) { compare(name, earlier.*member, later.*member); });
  for (const std::string& key : differing_keys(earlier.config, later.config)) {
    compare(key, value_of(earlier.config, key), value_of(later.config, key));
  }
  return changes;
}

}  // namespace headrace::cli
