#include "state/sparse_rows.hpp"

#include <algorithm>
#include <bit>

namespace headrace {

SparseRows::SparseRows(const Layout& table, Device& device, Allocator& pool)
    : height_(table.shape().front()),
      width_(height_ == 0 ? 0 : table.elements() / height_),
      device_(&device),
      pool_(&pool) {}

Status SparseRows::add(std::span<const std::int64_t> indices, const Tensor& rows) {
  // Room comes first, so that running out of memory adds at most some rows of zeros.
  const std::size_t old_rows = indices_.size();
  const std::size_t most_rows = std::min<std::size_t>(old_rows + indices.size(), height_);
  TRY(make_room(old_rows, most_rows));
  indices_.reserve(std::bit_ceil(most_rows));

  std::vector<std::int64_t> positions;
  positions.reserve(indices.size());
  const auto zero_new_rows = [&] {
    device_->zero(values_.slice(bytes_of(old_rows), bytes_of(indices_.size() - old_rows)));
  };
  try {
    for (const std::int64_t index : indices) {
      const auto [entry, is_new] = positions_.try_emplace(index, indices_.size());
      if (is_new) {
        indices_.push_back(index);
      }
      positions.push_back(entry->second);
    }
  } catch (const std::bad_alloc&) {
    zero_new_rows();
    throw;
  }
  zero_new_rows();
  const Buffer list = Buffer::borrow(positions.data(), positions.size() * sizeof(std::int64_t));
  device_->add_rows(values_, Tensor::vector(DType::i64, TRY(device_->upload(list, *pool_))), rows);
  return {};
}

Status SparseRows::add(const RowSet& rows) {
  return add(rows.indices.as<const std::int64_t>(), Tensor::vector(DType::f32, rows.values));
}

RowSet SparseRows::lend() {
  return {Buffer::borrow(indices_.data(), indices_.size() * sizeof(std::int64_t)),
          values_.slice(0, bytes_of(indices_.size()))};
}

Status SparseRows::replace_with_sum(std::span<const RowSet> terms) {
  const std::vector<std::int64_t> lent_indices = std::move(indices_);
  std::swap(values_, spare_values_);
  clear();
  for (const RowSet& term : terms) {
    TRY(add(term));
  }
  return {};
}

Result<Buffer> SparseRows::densify(std::int64_t offset, std::int64_t length) const {
  std::vector<CopyRange> ranges;
  for (auto row = positions_.lower_bound(offset / width_);
       row != positions_.end() && row->first * width_ < offset + length; ++row) {
    const std::int64_t row_start = row->first * width_;
    const std::int64_t begin = std::max(row_start, offset);
    const std::int64_t count = std::min(row_start + width_, offset + length) - begin;
    ranges.push_back({.target = begin - offset,
                      .source = row->second * width_ + begin - row_start,
                      .count = count});
  }
  Buffer dense = TRY(pool_->allocate(length * sizeof(float)));
  device_->zero(dense);
  device_->copy_ranges(dense, values_, ranges);
  return dense;
}

void SparseRows::clear() {
  indices_.clear();
  positions_.clear();
}

Status SparseRows::make_room(std::size_t old_rows, std::size_t new_rows) {
  if (bytes_of(new_rows) <= values_.size()) {
    return {};
  }
  const std::size_t capacity = std::min<std::size_t>(std::bit_ceil(new_rows), height_);
  Buffer larger = TRY(device_->allocate(bytes_of(capacity)));
  device_->copy(larger.slice(0, bytes_of(old_rows)), values_.slice(0, bytes_of(old_rows)));
  values_ = std::move(larger);
  return {};
}

Status check_row_indices(std::span<const std::int64_t> indices, std::int64_t height) {
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= height) {
      return fail(Code::argument, "row {} is outside the table's {} rows", index, height);
    }
  }
  return {};
}

}  // namespace headrace
