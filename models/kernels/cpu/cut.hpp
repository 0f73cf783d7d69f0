// How a matrix product is cut up, among threads and for the caches.
#pragma once

#include <algorithm>
#include <cstdint>

#include "models/kernels/cpu/matrix.hpp"

namespace headrace::models {

struct Extent {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

// Every cut falls on a multiple of this. AMX leaves what is over to another kernel, which rounds
// differently, and so that is the same part of a product however it is cut.
constexpr Extent cut_unit{.rows = 32, .columns = 64};

// The parts of a rectangle, row by row. The last ones down and across may be smaller.
class Grid {
 public:
  Grid(const Tile& whole, const Extent& part)
      : whole_(whole), part_(part), across_(divide_rounding_up(whole.columns, part.columns)) {}

  [[nodiscard]] std::int64_t size() const {
    return divide_rounding_up(whole_.rows, part_.rows) * across_;
  }

  Tile operator[](std::int64_t index) const {
    const std::int64_t row = index / across_ * part_.rows;
    const std::int64_t column = index % across_ * part_.columns;
    return {whole_.first_row + row, std::min(part_.rows, whole_.rows - row),
            whole_.first_column + column, std::min(part_.columns, whole_.columns - column)};
  }

 private:
  Tile whole_;
  Extent part_;
  std::int64_t across_;
};

// The length, in whole units, that cuts `length` into so many nearly equal parts.
constexpr std::int64_t part_length(std::int64_t length, std::int64_t parts, std::int64_t unit) {
  return round_up(divide_rounding_up(length, parts), unit);
}

// The same for the fewest parts of at most `longest`, which is a multiple of the unit.
constexpr std::int64_t even_length(std::int64_t length, std::int64_t longest, std::int64_t unit) {
  return part_length(length, divide_rounding_up(length, longest), unit);
}

// A share for each thread that is worth waking, of the shape that takes the least time.
inline Grid shares_of(const Tile& product, std::int64_t depth, int threads) {
  constexpr std::int64_t least_multiplications = 1 << 20;  // About what waking a thread costs.
  const std::int64_t worthwhile = product.rows * product.columns * depth / least_multiplications;
  const std::int64_t busy = std::clamp<std::int64_t>(worthwhile, 1, threads);
  // Each thread packs its own factors, and a value takes as long to pack as to multiply 16 times.
  const auto time = [](const Extent& share) { return (share.rows + 16) * (share.columns + 16); };
  const auto cut = [&](std::int64_t down) -> Extent {
    return {part_length(product.rows, down, cut_unit.rows),
            part_length(product.columns, busy / down, cut_unit.columns)};
  };
  Extent best = cut(1);
  for (std::int64_t down = 2; down <= busy; ++down) {
    best = std::ranges::min(best, cut(down), {}, time);
  }
  return {product, best};
}

}  // namespace headrace::models
