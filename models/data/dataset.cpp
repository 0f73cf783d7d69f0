#include "models/data/dataset.hpp"

#include <algorithm>
#include <limits>

#include "base/sizes.hpp"
#include "models/data/permutation.hpp"

namespace headrace::models {

Status Dataset::deal(std::int64_t rows, int replica, int replicas) {
  // Keeps every product of rows and replicas in range.
  constexpr std::int64_t most_rows = std::numeric_limits<std::int32_t>::max();
  if (rows < 1 || rows > most_rows) {
    return fail(Code::argument, "a micro-batch must have 1 to {} rows, not {}", most_rows, rows);
  }
  if (replica < 0 || replica >= replicas) {
    return fail(Code::argument, "there is no replica {} among {}", replica, replicas);
  }
  batch_rows_ = rows;
  replica_ = replica;
  replicas_ = replicas;
  return {};
}

Status Dataset::seek(std::int64_t pass, std::int64_t rows) {
  if (pass < 0 || rows < 0 || rows > file_.rows()) {
    return fail(Code::argument, "there is no row {} of pass {}; a pass has {} rows", rows, pass,
                file_.rows());
  }
  pass_ = pass;
  taken_ = rows;
  return {};
}

std::int64_t Dataset::remaining() const {
  const std::int64_t rows = std::max<std::int64_t>(file_.rows() - own_next_row(), 0);
  return divide_rounding_up(rows, batch_rows_ * replicas_);
}

Status Dataset::peek(TokenBatch& batch) const {
  if (remaining() == 0) {
    return fail(Code::order, "pass {} has no micro-batch left for replica {}", pass_, replica_);
  }
  TRY(file_.check_unchanged());
  const std::int64_t first = own_next_row();
  const auto length = static_cast<std::size_t>(file_.predictions());
  batch.rows = std::min(batch_rows_, file_.rows() - first);
  batch.inputs.resize(static_cast<std::size_t>(batch.rows) * length);
  batch.targets.resize(batch.inputs.size());

  const Permutation shuffled(
      file_.rows(), mix(mix(seed_.value_or(0), "rows"), static_cast<std::uint64_t>(pass_)));
  for (std::int64_t row = 0; row < batch.rows; ++row) {
    const std::size_t offset = static_cast<std::size_t>(row) * length;
    TRY(file_.read_row(seed_ ? shuffled(first + row) : first + row,
                       std::span(batch.inputs).subspan(offset, length),
                       std::span(batch.targets).subspan(offset, length)));
  }
  return {};
}

void Dataset::advance() { taken_ = std::min(taken_ + (batch_rows_ * replicas_), file_.rows()); }

}  // namespace headrace::models
