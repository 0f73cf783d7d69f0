#include "job/record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace headrace::job {
namespace {

// The number rises only if a meaning changes. Readers pass over names that they do not know.
constexpr std::string_view any_heading = "headrace-job ";
constexpr std::string_view record_heading = "headrace-job 1\n";

std::string describe_fact(const Identity& identity, const std::string& name) {
  const auto fact = identity.facts.find(name);
  return fact == identity.facts.end() ? "not set" : fmt::format("\"{}\"", fact->second);
}

// The library would cast a real number, however large it is.
Result<std::int64_t> whole_number_in(const nlohmann::json& stored) {
  if (stored.is_number_float()) {
    return fail(Code::file, "its job's record is damaged: {} is not a whole number", stored.dump());
  }
  return stored.get<std::int64_t>();
}

Result<JobRecord> decode_record(std::string_view line) {
  try {
    const nlohmann::json stored = nlohmann::json::parse(line);
    JobRecord record;
    record.identity.rows = TRY(whole_number_in(stored.at("rows")));
    stored.at("shuffled").get_to(record.identity.is_shuffled);
    stored.at("facts").get_to(record.identity.facts);
    record.rows_taken = TRY(whole_number_in(stored.at("rows_taken")));
    record.last_step = TRY(whole_number_in(stored.at("last_step")));
    stored.at("launch").get_to(record.launch);
    record.went_back = stored.value("went_back", "");
    const nlohmann::json zero = 0;
    record.layout.replicas = TRY(whole_number_in(stored.value("replicas", zero)));
    record.layout.micro_batch_rows = TRY(whole_number_in(stored.value("micro_batch_rows", zero)));
    record.layout.step_rows = TRY(whole_number_in(stored.value("step_rows", zero)));
    if (record.rows_taken < 0) {
      return fail(Code::file, "its job has taken {} rows", record.rows_taken);
    }
    return record;
  } catch (const nlohmann::json::exception& exception) {
    return fail(Code::file, "its job's record is damaged: {}", exception.what());
  }
}

}  // namespace

Status Identity::check_continues(const Identity& saved) const {
  constexpr std::string_view advice = "give the same, or begin a new job in another folder";
  for (const Identity* side : {this, &saved}) {
    for (const auto& [name, value] : side->facts) {
      if (describe_fact(saved, name) != describe_fact(*this, name)) {
        return fail(Code::mismatch, "its `{}` was {}, but is now {}; {}", name,
                    describe_fact(saved, name), describe_fact(*this, name), advice);
      }
    }
  }
  if (rows != saved.rows) {
    return fail(Code::mismatch, "it was trained on {} rows, not {}; {}", saved.rows, rows, advice);
  }
  if (is_shuffled != saved.is_shuffled) {
    return fail(Code::mismatch, "it was trained {} shuffling, and must go on so",
                saved.is_shuffled ? "with" : "without");
  }
  return {};
}

Result<std::optional<JobRecord>> JobRecord::take_from(std::vector<std::uint8_t>& blob) {
  std::string_view text(reinterpret_cast<const char*>(blob.data()), blob.size());
  if (!text.starts_with(any_heading)) {
    return std::nullopt;
  }
  if (!text.starts_with(record_heading)) {
    return fail(Code::mismatch, "it was saved by a later version of Headrace");
  }
  text.remove_prefix(record_heading.size());
  const std::string_view line = text.substr(0, text.find('\n'));
  JobRecord record = TRY(decode_record(line));
  const std::size_t length = std::min(record_heading.size() + line.size() + 1, blob.size());
  blob.erase(blob.begin(), blob.begin() + static_cast<std::ptrdiff_t>(length));
  return record;
}

std::vector<std::uint8_t> JobRecord::put_before(std::span<const std::uint8_t> blob) const {
  const nlohmann::json stored = {{"rows", identity.rows},
                                 {"shuffled", identity.is_shuffled},
                                 {"facts", identity.facts},
                                 {"rows_taken", rows_taken},
                                 {"last_step", last_step},
                                 {"launch", launch},
                                 {"went_back", went_back},
                                 {"replicas", layout.replicas},
                                 {"micro_batch_rows", layout.micro_batch_rows},
                                 {"step_rows", layout.step_rows}};
  const std::string text =
      fmt::format("{}{}\n", record_heading,
                  stored.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::vector<std::uint8_t> whole(text.size() + blob.size());
  std::ranges::copy(blob, std::ranges::copy(text, whole.begin()).out);
  return whole;
}

}  // namespace headrace::job
