#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/result.hpp"
#include "models/data/data_file.hpp"

namespace headrace::models {

// Rows end to end.
struct TokenBatch {
  std::int64_t rows = 0;
  std::vector<std::int64_t> inputs;
  std::vector<std::int64_t> targets;
  std::vector<std::int64_t> offsets;   // Where each row begins, and the last one ends.
  std::vector<std::int64_t> labelled;  // The places of the targets that are not ignored.
};

// One replica's way through a token file.
class Dataset {
 public:
  explicit Dataset(std::unique_ptr<DataFile> file) : file_(std::move(file)) {}

  [[nodiscard]] const DataFile& file() const { return *file_; }

  // Goes back to the beginning of the pass, whose rows may now be others.
  Status set_long_records(LongRecords treatment);

  void shuffle(std::uint64_t seed) { seed_ = seed; }
  Status deal(std::int64_t rows, int replica, int replicas);
  Status seek(std::int64_t pass, std::int64_t rows);

  // This replica's micro-batches, from here to the end of the pass.
  [[nodiscard]] std::int64_t remaining() const;

  // Reads the first of them, and stays where it is.
  Status peek(TokenBatch& batch) const;

  // The most tokens in any replica's micro-batch, among the first `rows` rows of all passes.
  Result<std::int64_t> most_tokens(std::int64_t rows) const;

  // Moves past one micro-batch of every replica.
  void advance();

 private:
  [[nodiscard]] std::int64_t pass_rows() const { return file_->size().rows; }
  [[nodiscard]] std::int64_t own_next_row() const { return taken_ + (replica_ * batch_rows_); }

  std::unique_ptr<DataFile> file_;
  std::optional<std::uint64_t> seed_;
  std::int64_t batch_rows_ = 1;
  std::int64_t replica_ = 0;
  std::int64_t replicas_ = 1;
  std::int64_t pass_ = 0;
  std::int64_t taken_ = 0;  // Rows of this pass, by all replicas.
};

}  // namespace headrace::models
