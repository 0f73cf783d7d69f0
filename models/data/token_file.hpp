#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "models/data/data_file.hpp"
#include "models/data/token_layout.hpp"
#include "models/data/watched_file.hpp"

namespace headrace::models {

// A stream of tokens that is cut into rows, or a table of rows of one length.
class TokenFile final : public DataFile {
 public:
  // With no `predictions`, rows are as long as the file or the model has them.
  static Result<TokenFile> open(TokenSource source, TokenLimits limits,
                                std::optional<std::int64_t> predictions);

  [[nodiscard]] DataSize size() const override;
  [[nodiscard]] const std::string& description() const override { return layout_.description; }
  [[nodiscard]] bool is_packed() const override { return false; }

  Result<Record> read(std::int64_t row) const override;

  Status check_every_token() const override;
  Status check_unchanged() const override;
  Result<std::uint64_t> fingerprint() const override;

 private:
  using Entries = std::vector<std::int64_t>;

  // A part of every column: whole rows, unless the file is a stream.
  struct Stretch {
    std::int64_t first = 0;
    std::int64_t count = 0;
    bool is_watched = true;
  };

  // With the masks applied.
  struct Tokens {
    static constexpr std::int64_t padding = -1;

    Entries ids;
    Entries labels;  // Empty where the ids are the labels.
  };

  TokenFile(TokenLayout layout, std::int64_t vocabulary)
      : layout_(std::move(layout)), vocabulary_(vocabulary) {}

  Status cut_stream(const std::string& path, std::int64_t positions, std::int64_t predictions);
  Status count_rows(const std::string& path, std::int64_t positions,
                    std::optional<std::int64_t> predictions);

  Result<Tokens> read_tokens(Stretch stretch) const;
  Result<Entries> read_column(const Column& column, Stretch stretch) const;
  Result<Entries> read_mask(const Column& column, Stretch stretch) const;
  Result<Entries> read_ids(const Column& column, Stretch stretch, const Entries& mask,
                           std::int64_t masked) const;
  Status check_assumptions(Stretch stretch, const Entries& ids) const;

  [[nodiscard]] const std::string& path() const { return files_.front().unwatched().path(); }
  [[nodiscard]] std::string place_of(const Column& column, std::int64_t index) const;

  std::vector<WatchedFile> files_;  // The tokens are in the first.
  TokenLayout layout_;
  std::int64_t vocabulary_;
  std::int64_t rows_ = 0;
  std::int64_t predictions_ = 0;
};

}  // namespace headrace::models
