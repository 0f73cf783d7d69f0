#include "models/data/record_file.hpp"

#include <algorithm>

namespace headrace::models {
namespace {

void count_record(const Record& record, DataSize& size) {
  ++size.rows;
  size.predictions = std::max(size.predictions, record.predictions());
  size.tokens += record.predictions();
  size.labels += std::count_if(record.labels.begin() + 1, record.labels.end(),
                               [](std::int64_t label) { return label != ignored_label; });
}

Result<Record> checked_record(Result<Record> decoded, std::int64_t vocabulary) {
  Record record = TRY(std::move(decoded));
  if (record.ids.empty()) {
    return fail(Code::file, "it has no tokens");
  }
  const auto is_outside = [&](std::int64_t id) { return id < 0 || id >= vocabulary; };
  for (std::size_t index = 0; index < record.ids.size(); ++index) {
    const std::int64_t id = record.ids[index];
    const std::int64_t label = record.labels[index];
    if (is_outside(id)) {
      return fail(Code::file, "token {} in `input_ids` is outside the model's vocabulary of {}", id,
                  vocabulary);
    }
    if (is_outside(label) && label != ignored_label) {
      return fail(Code::file,
                  "token {} in `labels` is outside the model's vocabulary of {}, and is not {}",
                  label, vocabulary, ignored_label);
    }
  }
  return record;
}

}  // namespace

Result<RecordFile> RecordFile::open(InputFile file, RecordFormat format, std::int64_t vocabulary,
                                    std::int64_t limit) {
  RecordFile records(TRY(WatchedFile::watch(std::move(file))), std::move(format), vocabulary,
                     limit);
  TRY(records.format_.scan(
      records.file_.unwatched(),
      [&](const RecordPlace& place, std::string_view bytes) { return records.add(place, bytes); }));
  if (records.all_.rows == 0) {
    return fail(Code::file, "{} has no records", records.path());
  }
  return records;
}

DataSize RecordFile::size() const { return fitting_index_ ? fitting_ : all_; }

Status RecordFile::set_long_records(LongRecords treatment) {
  std::optional<RecordIndex> fitting;
  if (treatment == LongRecords::drop && long_records() > 0) {
    if (fitting_.rows == 0) {
      return fail(Code::file, "{}: every record has more than {} tokens, so none would be left",
                  path(), limit_ + 1);
    }
    fitting.emplace();
    for (std::int64_t row = 0; row < all_.rows; ++row) {
      const RecordIndex::Entry entry = TRY(index_.at(row));
      if (!is_long(entry.length)) {
        TRY(fitting->append(entry));
      }
    }
  }
  fitting_index_ = std::move(fitting);
  treatment_ = treatment;
  return {};
}

Result<Record> RecordFile::read(std::int64_t row) const {
  TRY(refuse_untreated_records());
  const RecordIndex::Entry entry = TRY((fitting_index_ ? *fitting_index_ : index_).at(row));
  std::string bytes(entry.place.bytes, '\0');
  TRY(file_.read(entry.place.offset, std::as_writable_bytes(std::span(bytes))));
  Record record = TRY(decode(entry.place, bytes));
  cut(record);
  return record;
}

Result<std::int64_t> RecordFile::positions_of(std::int64_t row) const {
  const RecordIndex::Entry entry = TRY((fitting_index_ ? *fitting_index_ : index_).at(row));
  return std::clamp<std::int64_t>(entry.length - 1, 1, limit_);
}

// The tokens themselves were checked when the file was opened.
Status RecordFile::check_every_token() const {
  TRY(refuse_untreated_records());
  if (size().labels == 0) {
    return fail(Code::file, "{}: no record has a label{}, so there is no loss", path(),
                long_records() > 0 ? fmt::format(" within its first {} tokens", limit_ + 1)
                                   : " after its first token");
  }
  return {};
}

Status RecordFile::add(const RecordPlace& place, std::string_view bytes) {
  Record record = TRY(decode(place, bytes));
  const std::int64_t length = std::ssize(record.ids);
  longest_length_ = std::max(longest_length_, length);
  if (!is_long(length)) {
    count_record(record, fitting_);
  } else if (long_records() == 0) {
    first_long_line_ = place.line;
  }
  cut(record);
  count_record(record, all_);
  return index_.append({.place = place, .length = length});
}

Result<Record> RecordFile::decode(const RecordPlace& place, std::string_view bytes) const {
  Result<Record> record = checked_record(format_.decode(bytes), vocabulary_);
  if (!record.ok()) {
    return record.error().within(fmt::format("{}, {} {}", path(), format_.line_name, place.line));
  }
  return record;
}

Status RecordFile::refuse_untreated_records() const {
  if (treatment_ || long_records() == 0) {
    return {};
  }
  return fail(Code::file,
              "{}: {} of its {} records {} too long for the limit of {} positions, which take {} "
              "tokens. The first is at {} {}, and the longest has {} tokens. Choose whether to cut "
              "or drop such records (--long-records cut or drop)",
              path(), long_records(), all_.rows, long_records() == 1 ? "is" : "are", limit_,
              limit_ + 1, format_.line_name, first_long_line_, longest_length_);
}

void RecordFile::cut(Record& record) const {
  if (is_long(std::ssize(record.ids))) {
    record.ids.resize(static_cast<std::size_t>(limit_) + 1);
    record.labels.resize(record.ids.size());
  }
}

}  // namespace headrace::models
