#include "capi/config.hpp"

#include <nlohmann/json.hpp>

using namespace headrace;
using namespace headrace::capi;

namespace {

Status hand_out(Result<Config> made, headrace_config** config) {
  TRY(check_not_null(config, "config"));
  Config value = TRY(std::move(made));
  *config = new headrace_config(std::move(value));
  return {};
}

Status check_key(const headrace_config* config, const char* key, const void* value) {
  TRY(check_handle(config));
  TRY(check_not_null(key, "key"));
  return check_not_null(value, "value");
}

// A key to which a file gave a wrong value must not read as its default.
template <typename T>
Result<T> read_key(const headrace_config& config, std::string_view key,
                   Result<T> (Config::*getter)(std::string_view) const) {
  return config.read([&](const Config& own) -> Result<T> {
    TRY(own.check_readable(key));
    return (own.*getter)(key);
  });
}

// Booleans and integers are numbers of either kind; reals are only reals.
template <typename Number>
Status get_number(const headrace_config* config, const char* key, Number* number) {
  TRY(check_key(config, key, number));
  const keys::Value value = TRY(read_key(*config, key, &Config::value));
  if (const auto* flag = std::get_if<bool>(&value)) {
    *number = *flag ? 1 : 0;
  } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    *number = static_cast<Number>(*integer);
  } else if (const auto* exact = std::get_if<Number>(&value)) {
    *number = *exact;
  } else {
    return fail(Code::argument, "{} does not hold {}, but {}", key,
                std::is_integral_v<Number> ? "an integer" : "a number", keys::to_text(value));
  }
  return {};
}

Result<std::string> entries_as_json(const Config& config) {
  std::string members;
  for (const Config::Entry& entry : config.entries()) {
    const auto to_json = [](const auto& value) { return nlohmann::json(value).dump(); };
    members += fmt::format("{}{}: {}", members.empty() ? "" : ", ", to_json(entry.name),
                           entry.value ? std::visit(to_json, *entry.value) : to_json("auto"));
  }
  return "{" + members + "}";
}

// For accessors, which answer `otherwise` where they cannot read.
template <typename T, typename Body>
T peek(const headrace_config* config, T otherwise, const Body& body) noexcept {
  T answer = otherwise;
  headrace_error_free(guarded([&]() -> Status {
    TRY(check_handle(config));
    answer = TRY(config->read([&](const Config& own) -> Result<T> { return body(own); }));
    return {};
  }));
  return answer;
}

}  // namespace

Result<Config> headrace::capi::copy_config(const headrace_config* config) {
  TRY(check_handle(config));
  return config->read([](const Config& own) -> Result<Config> { return own; });
}

headrace_error* headrace_config_new(headrace_config** config) {
  return guarded([&] { return hand_out(Config(), config); });
}

headrace_error* headrace_config_load(const char* path, headrace_config** config) {
  return guarded([&]() -> Status {
    TRY(check_not_null(path, "path"));
    return hand_out(Config::load(path), config);
  });
}

headrace_error* headrace_config_parse(const char* text, headrace_config** config) {
  return guarded([&]() -> Status {
    TRY(check_not_null(text, "text"));
    return hand_out(Config::parse(text), config);
  });
}

void headrace_config_free(headrace_config* config) { free_handle(config); }

headrace_error* headrace_config_set(headrace_config* config, const char* key, const char* value) {
  return guarded([&]() -> Status {
    TRY(check_key(config, key, value));
    return config->change([&](Config& own) { return own.set(key, value); });
  });
}

headrace_error* headrace_config_set_default(headrace_config* config, const char* key,
                                            const char* value) {
  return guarded([&]() -> Status {
    TRY(check_key(config, key, value));
    return config->change([&](Config& own) { return own.set_default(key, value); });
  });
}

headrace_error* headrace_config_get_integer(const headrace_config* config, const char* key,
                                            int64_t* value) {
  return guarded([&] { return get_number(config, key, value); });
}

headrace_error* headrace_config_get_real(const headrace_config* config, const char* key,
                                         double* value) {
  return guarded([&] { return get_number(config, key, value); });
}

headrace_error* headrace_config_get_text(const headrace_config* config, const char* key,
                                         const char** value) {
  return guarded([&]() -> Status {
    TRY(check_key(config, key, static_cast<const void*>(value)));
    *value = TRY(read_key(*config, key, &Config::text));
    return {};
  });
}

int32_t headrace_config_has(const headrace_config* config, const char* key) {
  // A wrong value counts, so that a host goes on to read it and learns what is wrong.
  return peek(config, 0, [&](const Config& own) {
    return key != nullptr && (own.has(key) || !own.check_readable(key).ok()) ? 1 : 0;
  });
}

headrace_error* headrace_config_to_json(const headrace_config* config, char* text, int64_t capacity,
                                        int64_t* length) {
  return guarded([&]() -> Status {
    TRY(check_handle(config));
    TRY(check_not_null(length, "length"));
    const std::string json = TRY(config->read(entries_as_json));
    if (capacity > 0) {
      TRY(check_not_null(text, "text"));
      text[json.copy(text, static_cast<std::size_t>(capacity) - 1)] = '\0';
    }
    *length = std::ssize(json);
    return {};
  });
}

headrace_error* headrace_config_resolve(const headrace_config* config, int32_t ranks,
                                        headrace_config** resolved) {
  return guarded([&]() -> Status {
    TRY(check_not_null(resolved, "resolved"));
    return hand_out(resolve_config(TRY(copy_config(config)), ranks), resolved);
  });
}

int32_t headrace_config_notice_count(const headrace_config* config) {
  return peek(config, -1, [](const Config& own) { return static_cast<int>(own.notices().size()); });
}

const char* headrace_config_notice(const headrace_config* config, int32_t index) {
  return peek<const char*>(config, nullptr, [&](const Config& own) {
    const auto place = static_cast<std::size_t>(index);
    return place < own.notices().size() ? own.notices()[place].c_str() : nullptr;
  });
}
