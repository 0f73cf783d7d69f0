#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "models/data/data_file.hpp"
#include "models/data/record_format.hpp"
#include "models/data/record_index.hpp"
#include "models/data/watched_file.hpp"

namespace headrace::models {

// A file of records of any lengths, each of which is a row.
class RecordFile final : public DataFile {
 public:
  // Reads the whole file, and checks every record. One that gives more than `limit` predictions is
  // long.
  static Result<RecordFile> open(InputFile file, RecordFormat format, std::int64_t vocabulary,
                                 std::int64_t limit);

  [[nodiscard]] DataSize size() const override;
  [[nodiscard]] const std::string& description() const override { return format_.description; }
  [[nodiscard]] bool is_packed() const override { return true; }

  [[nodiscard]] std::int64_t long_records() const override { return all_.rows - fitting_.rows; }
  Status set_long_records(LongRecords treatment) override;

  Result<Record> read(std::int64_t row) const override;
  Result<std::int64_t> positions_of(std::int64_t row) const override;

  Status check_every_token() const override;
  Status check_unchanged() const override { return file_.check_unchanged(); }
  Result<std::uint64_t> fingerprint() const override { return file_.fingerprint(); }

 private:
  RecordFile(WatchedFile file, RecordFormat format, std::int64_t vocabulary, std::int64_t limit)
      : file_(std::move(file)),
        format_(std::move(format)),
        vocabulary_(vocabulary),
        limit_(limit) {}

  Status add(const RecordPlace& place, std::string_view bytes);
  Result<Record> decode(const RecordPlace& place, std::string_view bytes) const;
  Status refuse_untreated_records() const;
  void cut(Record& record) const;

  // A record's last token is only predicted, and so needs no position.
  [[nodiscard]] bool is_long(std::int64_t length) const { return length - 1 > limit_; }
  [[nodiscard]] const std::string& path() const { return file_.unwatched().path(); }

  WatchedFile file_;
  RecordFormat format_;
  std::int64_t vocabulary_;
  std::int64_t limit_;
  std::optional<LongRecords> treatment_;

  RecordIndex index_;
  std::optional<RecordIndex> fitting_index_;  // While there are records that are dropped.
  DataSize all_;                              // With the long records cut.
  DataSize fitting_;
  std::int64_t first_long_line_ = 0;
  std::int64_t longest_length_ = 0;
};

}  // namespace headrace::models
