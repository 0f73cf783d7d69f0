#include "cli/train/record.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <type_traits>

#include "base/file.hpp"

namespace headrace::cli {
namespace {

using RecordJson = nlohmann::json;

// The number rises only if a meaning changes.
constexpr std::string_view blob_heading = "headrace-train 2\n";

template <typename T>
RecordJson to_stored(const T& value) {
  return value;
}

// A path need not be UTF-8, and is then a list of bytes.
RecordJson to_stored(const std::string& text) {
  RecordJson stored = text;
  const std::string written = stored.dump(-1, ' ', false, RecordJson::error_handler_t::ignore);
  if (RecordJson::parse(written) != stored) {
    stored = std::vector<std::uint8_t>(text.begin(), text.end());
  }
  return stored;
}

template <typename T>
RecordJson to_stored(const std::optional<T>& value) {
  return value ? to_stored(*value) : RecordJson();
}

RecordJson to_stored(const Entries& entries) {
  RecordJson object = RecordJson::object();
  for (const auto& [key, value] : entries) {
    object[key] = RecordJson::parse(value);
  }
  return object;
}

template <typename T>
void from_stored(const RecordJson& stored, T& value) {
  // The library would cast it, however large it is.
  if (stored.is_number_float() && !std::is_floating_point_v<T>) {
    throw std::domain_error(fmt::format("{} is not a whole number", stored.dump()));
  }
  stored.get_to(value);
}

void from_stored(const RecordJson& stored, std::string& text) {
  if (!stored.is_array()) {
    stored.get_to(text);
    return;
  }
  text.clear();
  for (const RecordJson& each : stored) {
    std::uint8_t byte = 0;
    from_stored(each, byte);
    text.push_back(static_cast<char>(byte));
  }
}

template <typename T>
void from_stored(const RecordJson& stored, std::optional<T>& value) {
  if (!stored.is_null()) {
    from_stored(stored, value.emplace());
  }
}

void from_stored(const RecordJson& stored, Entries& entries) {
  for (const auto& [key, value] : stored.get_ref<const RecordJson::object_t&>()) {
    entries[key] = value.dump();
  }
}

// `Record` is JobRecord, const or not.
template <typename Record, typename Visit>
void for_each_stored(Record& record, const Visit& visit) {
  for_each_required_setting(
      [&](const char* name, auto member) { visit(name, record.settings.*member); });
  visit("model_config", record.settings.model_config);
  visit("config", record.settings.config);
  visit("config_file", record.settings.config_file);
  visit("data_hash", record.identity.data);
  visit("eval_data_hash", record.identity.evaluation_data);
  visit("rows", record.identity.rows);
  visit("predictions", record.identity.predictions);
  visit("shuffled", record.identity.is_shuffled);
  visit("weights_hash", record.identity.weights);
  visit("architecture", record.identity.architecture);
  visit("out", record.out);
  visit("request", record.request);
}

// Those that a record has only where they are not at their initial values.
template <typename Record, typename Visit>
void for_each_optional(Record& record, const Visit& visit) {
  for_each_optional_setting(
      [&](const char* name, auto member) { visit(name, record.settings.*member); });
  visit("weights_stamp", record.identity.weights_stamp);
  visit("model_snapshot", record.settings.model_snapshot);
  visit("adapter_snapshot", record.settings.adapter_snapshot);
  visit("template_date", record.settings.template_date);
  visit("config_flags", record.settings.config_flags);
  visit("outer_launcher", record.settings.has_outer_launcher);
}

// What holds for one run alone. `Options` is JobOptions, const or not.
template <typename Options, typename Visit>
void for_each_of_run(Options& options, const Visit& visit) {
  visit("command", options.command);
  visit("--out", options.out);
  visit("--resume", options.resume);
  visit("--resume-from", options.resume_from);
  visit("--checkpoint", options.checkpoint);
  visit("--random-weights", options.random_weights);
  visit("--max-new-tokens", options.generation.max_new_tokens);
  visit("--temperature", options.generation.temperature);
  visit("--top-p", options.generation.top_p);
}

// Parses the text for `read`, and turns what either throws into an error.
template <typename Read>
Status read_stored(std::string_view text, const Read& read) {
  const auto is_shallow = [](int depth, RecordJson::parse_event_t, RecordJson&) {
    constexpr int most_levels = 8;
    return depth <= most_levels;
  };
  try {
    read(RecordJson::parse(text, is_shallow));
  } catch (const RecordJson::exception& exception) {
    const std::string_view reason = exception.what();  // It begins with the exception's own id.
    return fail(Code::file, "{}", reason.substr(reason.find(' ') + 1));
  } catch (const std::domain_error& exception) {
    return fail(Code::file, "{}", exception.what());
  }
  return {};
}

}  // namespace

Result<JobRecord> JobRecord::decode(std::string_view text) {
  JobRecord record;
  const auto read_record = [&](const RecordJson& stored) {
    for_each_stored(record,
                    [&](const char* name, auto& field) { from_stored(stored.at(name), field); });
    for_each_optional(record, [&](const char* name, auto& field) {
      if (stored.contains(name)) {
        from_stored(stored.at(name), field);
      }
    });
  };
  TRY(read_stored(text, read_record));
  const JobSettings& settings = record.settings;
  for (const auto& count : {settings.sequence_length, settings.steps, settings.epochs,
                            settings.evaluate_every, settings.save_every, settings.lora_rank}) {
    if (count && *count < 1) {
      return fail(Code::file, "it has a count of {}", *count);
    }
  }
  return record;
}

std::string JobRecord::encode() const {
  RecordJson stored;
  for_each_stored(*this,
                  [&](const char* name, const auto& field) { stored[name] = to_stored(field); });
  for_each_optional(*this, [&]<typename Field>(const char* name, const Field& field) {
    if (field != Field()) {
      stored[name] = to_stored(field);
    }
  });
  return stored.dump(2) + "\n";
}

Result<std::optional<JobRecord>> JobRecord::read(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    return std::nullopt;
  }
  constexpr std::uint64_t most_bytes = 64U << 20U;
  Result<JobRecord> record = decode(TRY(read_whole_file(path, most_bytes)));
  if (!record.ok()) {
    return fail(Code::file, "{} is damaged ({}); remove it, and a checkpoint's copy is used",
                path.string(), record.error().message);
  }
  return std::move(record).value();
}

Status JobRecord::write(const std::filesystem::path& path) const {
  const std::string text = encode();
  AtomicFile file = TRY(AtomicFile::create(path));
  TRY(file.write(std::as_bytes(std::span(text))));
  return std::move(file).commit();
}

Result<std::optional<JobRecord>> JobRecord::from_blob(std::string_view blob) {
  if (!blob.starts_with(blob_heading)) {
    return std::nullopt;
  }
  return TRY(decode(blob.substr(blob_heading.size())));
}

std::string JobRecord::to_blob() const { return std::string(blob_heading) + encode(); }

std::string encode_options(const JobOptions& options) {
  JobRecord record;
  record.settings = options;
  RecordJson stored = RecordJson::parse(record.encode());
  for_each_of_run(options,
                  [&](const char* name, const auto& field) { stored[name] = to_stored(field); });
  return stored.dump();
}

Status decode_options(std::string_view text, JobOptions& options) {
  static_cast<JobSettings&>(options) = TRY(JobRecord::decode(text)).settings;
  return read_stored(text, [&](const RecordJson& stored) {
    for_each_of_run(options, [&](const char* name, auto& field) {
      field = {};
      from_stored(stored.at(name), field);
    });
  });
}

}  // namespace headrace::cli
