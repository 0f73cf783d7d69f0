// The changes of the config with which a refused job would fit. They end the refusal's message,
// which is all of an error that crosses the ABI, so their words are written and read only here.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

struct Advice {
  // As headrace_config_set takes them, so the value "null" removes the key.
  struct Setting {
    std::string key;
    std::string value;
  };

  static constexpr std::string_view opening = "It would fit with ";

  // The phrases that may follow the opening. Words may join them, if none has a dot or an
  // underscore, by which a key is known.
  template <typename Value>
  [[nodiscard]] static std::string set(std::string_view key, const Value& value) {
    return fmt::format("{} {}", key, value);
  }
  [[nodiscard]] static std::string unset(const std::vector<std::string_view>& keys) {
    return fmt::format("no {}", fmt::join(keys, " or "));
  }
  [[nodiscard]] static std::string offload_to_file(std::string_view section) {
    return fmt::format("{}.device nvme and an nvme_path", section);
  }
  [[nodiscard]] static std::string layout(int stages, int replicas) {
    return fmt::format("pipeline.stages {} on {} ranks", stages, stages * replicas);
  }

  // Empty for a message that has none. "DIR" stands for a folder that the user must choose.
  [[nodiscard]] static std::optional<Advice> read(const std::string& message) {
    const std::size_t place = message.rfind(opening);
    if (place == std::string::npos) {
      return std::nullopt;
    }
    std::string phrases = message.substr(place + opening.size());
    std::erase(phrases, ',');
    std::istringstream words(phrases);

    Advice advice{.refusal = message.substr(0, place)};
    Setting last;
    for (std::string before, word; words >> word; before = word) {
      if (word == "nvme_path") {
        last = {last.key.substr(0, last.key.rfind('.')) + ".nvme_path", "DIR"};
      } else if (word == "ranks") {
        last = {"headrace.replicas", std::to_string(std::stoi(before) / std::stoi(last.value))};
      } else if (word.find_first_of("._") == std::string::npos) {
        continue;
      } else if (before == "no" || before == "or") {
        last = {word, "null"};
      } else {
        last.key = word;
        words >> last.value;
      }
      advice.settings.push_back(last);
    }
    return advice;
  }

  std::string refusal;  // All that comes before the opening.
  std::vector<Setting> settings;
};

}  // namespace headrace
