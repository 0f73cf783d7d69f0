// JSON Lines of token ids, with the names that `transformers` gives a batch's tensors.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "models/data/formats.hpp"
#include "models/data/lines.hpp"
#include "models/data/record_format.hpp"

namespace headrace::models {
namespace {

using Integers = std::vector<std::int64_t>;

// By their names in lower case. A null counts as no field, since tables export gaps so.
using LineFields = std::map<std::string, nlohmann::json, std::less<>>;

Result<LineFields> fields_of_line(std::string_view line) {
  nlohmann::json object;
  try {
    object = nlohmann::json::parse(line);
  } catch (const nlohmann::json::parse_error& error) {
    return error.byte > line.size()
               ? fail(Code::file, "its JSON is cut short; a record must be whole on one line")
               : fail(Code::file, "it is not valid JSON, at column {}", error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    return fail(Code::file, "it has a number that is too large");
  }
  if (!object.is_object()) {
    return fail(Code::file, "it is a JSON {}, but a record must be an object", object.type_name());
  }
  LineFields fields;
  for (auto& [key, value] : object.get_ref<nlohmann::json::object_t&>()) {
    const std::string name = in_lower_case(trimmed_text(key));
    if (!value.is_null() && !fields.emplace(name, std::move(value)).second) {
      return fail(Code::file, "it has two fields called `{}`", name);
    }
  }
  return fields;
}

// Data frames write whole numbers as floats, and masks as bools.
std::optional<std::int64_t> whole_number_in(const nlohmann::json& value, bool is_mask) {
  if (value.is_boolean() && is_mask) {
    return value.get<bool>() ? 1 : 0;
  }
  if (!value.is_number()) {
    return std::nullopt;
  }
  constexpr double largest_exact = 0x1p53;
  const auto number = value.get<double>();
  if (std::abs(number) > largest_exact || number != std::trunc(number)) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(number);
}

// Takes the field out, so that those that remain are the unread ones. Empty if there is none.
Result<Integers> take_integers(LineFields& fields, const std::string& name,
                               std::optional<std::size_t> length) {
  const auto field = fields.extract(name);
  if (field.empty()) {
    return Integers();
  }
  const nlohmann::json& list = field.mapped();
  if (!list.is_array()) {
    return fail(Code::file, "`{}` is a JSON {}, but must be a list of integers", name,
                list.type_name());
  }
  if (length && list.size() != *length) {
    return fail(Code::file, "`{}` has {} entries and `input_ids` has {}, but they must agree", name,
                list.size(), *length);
  }
  const bool is_mask = name.find("mask") != std::string::npos;
  Integers integers;
  integers.reserve(list.size());
  for (const nlohmann::json& entry : list) {
    const std::optional<std::int64_t> integer = whole_number_in(entry, is_mask);
    if (!integer || (is_mask && *integer != 0 && *integer != 1)) {
      return fail(Code::file, "{}[{}] is {}, but must be {}", name, integers.size(),
                  entry.is_number() ? entry.dump() : fmt::format("a JSON {}", entry.type_name()),
                  is_mask ? "0 or 1" : "an integer");
    }
    integers.push_back(*integer);
  }
  return integers;
}

Status refuse_fields_that_bear_on_loss(const LineFields& unread) {
  for (const auto& [name, value] : unread) {
    const bool is_by_token =
        value.is_array() && !value.empty() && (value[0].is_number() || value[0].is_boolean());
    if (is_by_token ? bears_on_loss(name, true) : name == "weight" && value != 1) {
      return fail(Code::file,
                  "its field `{}` seems meant to change the loss, but would not; put -100 in "
                  "`labels` for the tokens to ignore, and leave that field out",
                  name);
    }
  }
  return {};
}

Result<Record> decode_line(std::string_view line) {
  LineFields fields = TRY(fields_of_line(line));
  if (!fields.contains("input_ids")) {
    return fail(Code::file, "it has no `input_ids`");
  }
  const Integers ids = TRY(take_integers(fields, "input_ids", {}));
  const auto take = [&](const char* name) { return take_integers(fields, name, ids.size()); };
  const Integers labels = TRY(take("labels"));
  const Integers is_real = TRY(take("attention_mask"));
  const Integers is_completion = TRY(take("completion_mask"));
  const Integers is_assistant = TRY(take("assistant_masks"));
  const Integers positions = TRY(take("position_ids"));
  const Integers types = TRY(take("token_type_ids"));
  TRY(refuse_fields_that_bear_on_loss(fields));

  Record record;
  for (std::size_t index = 0; index < ids.size(); ++index) {
    const auto entry = [&](const Integers& field, std::int64_t otherwise) {
      return field.empty() ? otherwise : field[index];
    };
    if (entry(is_real, 1) == 0) {
      continue;
    }
    const std::int64_t position = std::ssize(record.ids);
    if (entry(positions, position) != position) {
      return fail(Code::file,
                  "position_ids[{}] is {}, but the model can take only {} there; if the record is "
                  "packed, give each sequence a line of its own",
                  index, positions[index], position);
    }
    if (entry(types, 0) != 0) {
      return fail(Code::file, "token_type_ids[{}] is {}, but the model can take only 0", index,
                  types[index]);
    }
    const bool is_labelled = entry(is_completion, 1) != 0 && entry(is_assistant, 1) != 0;
    record.ids.push_back(ids[index]);
    record.labels.push_back(is_labelled ? entry(labels, ids[index]) : ignored_label);
  }
  return record;
}

Status scan_lines(const InputFile& file, const RecordFormat::Visitor& visit) {
  LineReader reader(file);
  while (const std::optional<LineReader::Line> line = TRY(reader.next())) {
    TRY(visit(line->place, line->text));
  }
  return {};
}

bool mentions_ids(std::string_view line) {
  return in_lower_case(line).find("\"input_ids\"") != std::string::npos;
}

}  // namespace

bool is_json_lines_of_ids(const InputFile& file, const Glimpse& glimpse) {
  // Tokens may begin with a brace too, as may the length of a safetensors header.
  if (!trimmed_text(glimpse.head).starts_with('{') ||
      glimpse.head.find('\0') != std::string::npos) {
    return false;
  }
  LineReader reader(file);
  const Result<std::optional<LineReader::Line>> first = reader.next();
  const std::optional<LineReader::Line> line = first.ok() ? first.value() : std::nullopt;
  if (!line) {
    return false;
  }
  const Result<LineFields> fields = fields_of_line(line->text);
  return fields.ok() ? fields.value().contains("input_ids") : mentions_ids(line->text);
}

RecordFormat json_lines_format() {
  return {.description = "JSON Lines of token ids", .scan = scan_lines, .decode = decode_line};
}

Result<bool> has_line_of_text(const InputFile& file) {
  constexpr std::array text_fields{"text", "messages", "conversations", "prompt", "instruction"};
  LineReader reader(file);
  while (const std::optional<LineReader::Line> line = TRY(reader.next())) {
    // Parsing every line would double the time that opening takes.
    if (line->text.find("\"input_ids\":") != std::string_view::npos &&
        line->text.find("null") == std::string_view::npos) {
      continue;
    }
    const Result<LineFields> fields = fields_of_line(line->text);
    const auto has = [&](const char* name) { return fields.value().contains(name); };
    if (fields.ok() && !has("input_ids") && std::ranges::any_of(text_fields, has)) {
      return true;
    }
  }
  return false;
}

}  // namespace headrace::models
