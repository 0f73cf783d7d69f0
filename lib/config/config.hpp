#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.hpp"
#include "config/settings.hpp"
#include "config/value.hpp"

namespace headrace {

// Values for dotted keys, each of the right type and within its range. Whether they make sense
// together is for resolve_config to say. A change that fails changes nothing.
class Config {
 public:
  enum class Source : std::uint8_t {
    user,     // A file, or set.
    host,     // set_default: the user hears nothing if it goes unused.
    derived,  // resolve_config, which works it out anew each time.
  };

  struct Entry {
    std::string name;
    const keys::Key* key = nullptr;
    std::optional<keys::Value> value;  // Empty for "auto".
    std::string text;                  // Of the value.
    Source source = Source::user;
    std::string place;  // Where a file gives it.
  };

  // Fail only for text that is no config. A wrong key or value fails on resolving, so that `set`
  // can still replace it.
  static Result<Config> load(const std::string& path);
  static Result<Config> parse(std::string_view text);

  // `text` is written as in a file. Null removes a key, or a whole section.
  Status set(std::string_view name, std::string_view text);
  Status set_default(std::string_view name, std::string_view text);

  // Whether the key has a value of its own, other than "auto".
  [[nodiscard]] bool has(std::string_view name) const;

  // The key's own value, or else its default. The text lives until the next change.
  [[nodiscard]] Result<keys::Value> value(std::string_view name) const;
  [[nodiscard]] Result<const char*> text(std::string_view name) const;

  // For a key of the table, whose type is known.
  template <typename T>
  [[nodiscard]] std::optional<T> find(std::string_view name) const {
    Result<keys::Value> found = value(name);
    return found.ok() ? std::optional(std::get<T>(std::move(found).value())) : std::nullopt;
  }

  // In the order in which they were first given.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  // What the user should hear once: which keys have no effect, and why.
  [[nodiscard]] const std::vector<std::string>& notices() const { return notices_; }

  // Fails for the first value that would change the mathematics in a way that Headrace lacks.
  [[nodiscard]] Status check_supported() const;

  // Fails for the first of a file's keys that could not be read; or only if that was the key
  // `name`, or its section.
  [[nodiscard]] Status check_readable(std::optional<std::string_view> name = std::nullopt) const;

  // Fills in a key that has no value.
  void derive(std::string_view name, std::int64_t value);
  void forget_derived();

 private:
  class Reader;

  // A file's key that became no entry.
  struct Stray {
    std::string name;
    std::string shown;  // For an unknown key's notice, with any guess at what was meant.
    Status objection;   // Ok if a notice is enough.
  };

  static Result<Config> read(std::string_view text, std::string_view path);
  Status change(std::string_view name, std::string_view text, Source source);
  void put(Entry entry);
  bool remove(std::string_view section);
  void write_notices();
  [[nodiscard]] const Entry* entry(std::string_view name) const;

  std::vector<Entry> entries_;
  std::vector<Stray> strays_;
  std::vector<std::string> notices_;
  bool from_file_ = false;
};

// Checks the keys against each other, and fills in the stages, the replicas and the batch sizes.
Result<Config> resolve_config(const Config& config, int ranks);

Result<Settings> resolve_settings(const Config& config, int ranks);
Result<WorldSettings> resolve_world_settings(const Config& config);

// The resolved name and value of every key that all ranks must agree on. The names and their order
// are the same for every config.
std::vector<std::pair<std::string, std::string>> shared_terms(const Config& config, int ranks);

}  // namespace headrace
