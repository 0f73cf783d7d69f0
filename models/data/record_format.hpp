// The formats that hold records of any lengths.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/file.hpp"
#include "base/result.hpp"
#include "models/data/data_file.hpp"
#include "models/data/glimpse.hpp"
#include "models/data/record_index.hpp"

namespace headrace::models {

struct RecordFormat {
  using Visitor = std::function<Status(const RecordPlace&, std::string_view bytes)>;

  std::string description;
  std::string line_name = "line";  // What a record's `line` counts.

  // Gives each record's bytes in turn, and stops at the first failure.
  Status (*scan)(const InputFile&, const Visitor&) = nullptr;

  // A failure gives the cause, and not the place.
  Result<Record> (*decode)(std::string_view bytes) = nullptr;
};

// Whether the first line that is not blank is, or is meant to be, an object with `input_ids`.
[[nodiscard]] bool is_json_lines_of_ids(const InputFile& file, const Glimpse& glimpse);
[[nodiscard]] RecordFormat json_lines_format();

// Whether any line has text or a conversation in place of ids.
Result<bool> has_line_of_text(const InputFile& file);

// What the command's tokenizing writes.
[[nodiscard]] bool is_tokenized_records(const Glimpse& file);
[[nodiscard]] RecordFormat tokenized_records_format(const Glimpse& file);

}  // namespace headrace::models
