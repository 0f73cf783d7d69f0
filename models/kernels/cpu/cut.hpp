// How a matrix product is cut up.
//
// oneDNN picks its kernel, and with it the order of a sum, by the sizes that it is given. So it is
// always given one block, and the product's shape alone fixes the blocks. The number of threads
// only groups them into tiles, whose blocks share what is laid out for them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "models/kernels/cpu/matrix.hpp"

namespace headrace::models {

struct Extent {
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  [[nodiscard]] std::int64_t area() const { return rows * columns; }
  [[nodiscard]] bool fits(const Extent& room) const {
    return rows <= room.rows && columns <= room.columns;
  }
};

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

class Cut {
 public:
  static constexpr Extent largest_block{192, 384};

  // Halves the product into blocks: 16 if they are still worth a thread each, and up to 64 if
  // oneDNN then loses no speed.
  Cut(const Extent& product, std::int64_t depth)
      : whole_{0, product.rows, 0, product.columns},
        depth_(depth),
        block_{in_lines(product.rows), in_lines(product.columns)} {
    constexpr Extent smallest{32, 96};
    constexpr std::int64_t area_at_full_speed = 8192;
    while (block_.rows > largest_block.rows) {
      block_.rows = half(block_.rows);
    }
    while (block_.columns > largest_block.columns) {
      block_.columns = half(block_.columns);
    }
    while (count(block_) < 64 && count(block_) * 2 <= worthwhile_threads()) {
      const Extent lower{half(block_.rows), block_.columns};
      const Extent narrower{block_.rows, half(block_.columns)};
      const bool is_wide = block_.columns > 2 * block_.rows;
      const bool narrows = smallest.columns <= narrower.columns;
      const bool lowers = smallest.rows <= lower.rows;
      if (!(narrows || lowers) || (count(block_) >= 16 && lower.area() < area_at_full_speed)) {
        break;
      }
      block_ = narrows && (is_wide || !lowers) ? narrower : lower;
    }
  }

  [[nodiscard]] const Extent& block() const { return block_; }

  // Tiles of whole blocks: as large as `largest` allows, and as leaves no thread idle for long.
  [[nodiscard]] Grid tiles(const Extent& largest, int threads) const {
    const std::int64_t busy = std::clamp<std::int64_t>(worthwhile_threads(), 1, threads);
    const auto improves = [&](const Extent& larger, const Extent& present) {
      const std::int64_t tasks = count(larger);
      return larger.fits(largest) && tasks < count(present) &&
             (tasks % busy == 0 || tasks >= 4 * busy);
    };
    Extent tile = block_;
    while (count(tile) > busy) {
      const Extent taller{2 * tile.rows, tile.columns};
      const Extent wider{tile.rows, 2 * tile.columns};
      const bool widens = improves(wider, tile);
      if (improves(taller, tile) && (tile.rows < tile.columns || !widens)) {
        tile = taller;
      } else if (widens) {
        tile = wider;
      } else {
        break;
      }
    }
    return {whole_, tile};
  }

 private:
  static std::int64_t in_lines(std::int64_t length) {
    return round_up(std::max<std::int64_t>(length, 1), line_floats);
  }
  static std::int64_t half(std::int64_t length) { return in_lines(length / 2); }

  [[nodiscard]] std::int64_t count(const Extent& part) const { return Grid(whole_, part).size(); }

  [[nodiscard]] std::int64_t worthwhile_threads() const {
    constexpr std::int64_t least_multiplications = 1 << 20;  // About what waking a thread costs.
    return whole_.rows * whole_.columns * depth_ / least_multiplications;
  }

  Tile whole_;
  std::int64_t depth_;
  Extent block_;
};

}  // namespace headrace::models
