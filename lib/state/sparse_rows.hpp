#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "device/device.hpp"

namespace headrace {

// Some rows of a table, and which they are.
struct RowSet {
  Buffer indices;  // i64, in CPU memory.
  Buffer values;   // f32, in the device's.
};

// The gradient of a table, as the rows that were touched. Every element gets the same additions in
// the same order as in a dense buffer, so the two forms agree in every bit.
class SparseRows {
 public:
  SparseRows(const Layout& table, Device& device, Allocator& pool);

  // Adds row i of `rows` to row `indices[i]`. The indices must lie in the table.
  Status add(std::span<const std::int64_t> indices, const Tensor& rows);
  Status add(const RowSet& rows);

  // Valid until the next change.
  [[nodiscard]] RowSet lend();

  // Becomes the sum of several sets, from first to last. Its own may be among them.
  Status replace_with_sum(std::span<const RowSet> terms);

  // Some elements of the flattened table, as a dense buffer.
  [[nodiscard]] Result<Buffer> densify(std::int64_t offset, std::int64_t length) const;

  void clear();

  [[nodiscard]] std::size_t bytes() const { return values_.size() + spare_values_.size(); }

 private:
  [[nodiscard]] std::size_t bytes_of(std::size_t rows) const {
    return rows * width_ * sizeof(float);
  }
  Status make_room(std::size_t old_rows, std::size_t new_rows);

  std::int64_t height_;
  std::int64_t width_;
  Device* device_;
  Allocator* pool_;
  std::vector<std::int64_t> indices_;               // Of the rows in `values_`.
  std::map<std::int64_t, std::int64_t> positions_;  // The inverse of that.
  Buffer values_;
  Buffer spare_values_;  // Where the next sum goes, so that a steady step allocates neither.
};

// Fails on the first index that is outside a table of `height` rows.
Status check_row_indices(std::span<const std::int64_t> indices, std::int64_t height);

}  // namespace headrace
