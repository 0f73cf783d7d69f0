// What a user should hear about keys that have no effect.
#include <algorithm>

#include "config/config.hpp"
#include "config/text.hpp"

namespace headrace {
namespace {

// Keys that are ignored for one reason share a line.
class IgnoredKeys {
 public:
  void add(std::string_view name, std::string_view reason) {
    auto line = std::ranges::find(lines_, reason, &Line::reason);
    if (line == lines_.end()) {
      line = lines_.insert(line, {.reason = std::string(reason)});
    }
    if (std::ranges::find(line->names, name) == line->names.end()) {
      line->names.push_back(name);
    }
  }

  [[nodiscard]] std::vector<std::string> lines() const {
    std::vector<std::string> texts;
    for (const Line& line : lines_) {
      std::string names;
      for (const std::string_view name : line.names) {
        names.append(names.empty() ? "" : ", ").append(name);
      }
      texts.push_back(fmt::format("ignoring {}: {}", names, line.reason));
    }
    return texts;
  }

 private:
  struct Line {
    std::string reason;
    std::vector<std::string_view> names;
  };

  std::vector<Line> lines_;
};

// Why a key of the table has no effect beside the others, if it has none.
std::optional<std::string> why_unused(const Config& config, const keys::Key& key) {
  if (key.only_with.key.empty()) {
    return std::nullopt;
  }
  const Result<const char*> found = config.text(key.only_with.key);
  if (!found.ok()) {
    return fmt::format("{} is not set", key.only_with.key);
  }
  const std::string_view choice = found.value();
  if (!keys::is_among(choice, key.only_with.values)) {
    return fmt::format("{} is {}", key.only_with.key, text::excerpt(choice));
  }
  if (const auto scheduler = config.find<std::string>("scheduler.type");
      key.name == "optimizer.params.lr" && choice != "host" && scheduler &&
      keys::is_among(*scheduler, "OneCycle|LRRangeTest")) {
    return fmt::format("{} has rates of its own", *scheduler);
  }
  constexpr std::string_view peak = "scheduler.params.warmup_max_lr";
  if (key.name == "optimizer.params.lr" && !why_unused(config, *keys::find(peak)) &&
      config.find<double>(peak) != config.find<double>(key.name)) {
    return fmt::format("the scheduler's rate is {}, which is {}{}", peak, config.text(peak).value(),
                       config.has(peak) ? "" : " by DeepSpeed's default");
  }
  return std::nullopt;
}

}  // namespace

void Config::write_notices() {
  IgnoredKeys ignored;
  for (const Entry& entry : entries_) {
    const keys::Key& key = *entry.key;
    if (!entry.value || entry.source != Source::user) {
      continue;
    }
    const bool at_default = key.fallback != nullptr && entry.text == key.fallback;
    if (key.use == keys::Use::ignored && !at_default) {
      ignored.add(key.name, key.help);
    } else if (key.use == keys::Use::monitor && !at_default) {
      const keys::Key& section = *keys::find(key.name.substr(0, key.name.find('.')));
      ignored.add(section.name, section.help);
    } else if (const auto reason = why_unused(*this, key)) {
      ignored.add(key.name, *reason);
    }
  }
  for (const Stray& stray : strays_) {
    if (stray.objection.ok()) {
      ignored.add(stray.shown, "unknown to Headrace");
    }
  }
  notices_ = ignored.lines();
}

}  // namespace headrace
