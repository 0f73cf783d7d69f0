// Products of pairs of bf16 in AMX's eight tile registers. The instructions are a parameter, so
// that a model of them can run this on any CPU.
#pragma once

#include <array>
#include <cstdint>

#include "models/kernels/cpu/simd/kernels.hpp"

namespace headrace::models::amx {

// A register has this many rows, of as many floats or pairs.
constexpr std::int64_t side = 16;

// What LDTILECFG reads.
struct alignas(64) Configuration {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{side, side, side, side, side, side, side, side};
};

// Two registers each way. Registers 0 to 3 hold its sums, 4 and 5 the left factor's terms, and 6
// and 7 the right one's.
template <typename Instructions>
void multiply_patch(ConstMatrix left, ConstMatrix right, Matrix product, ConstMatrix addend,
                    Prefetcher& upcoming) {
  constexpr int prefetches_a_step = 4;
  constexpr Tile upper_right{0, side, side, side};
  constexpr Tile lower_left{side, side, 0, side};
  constexpr Tile lower_right{side, side, side, side};
  if (addend.data != nullptr) {
    Instructions::template load<0>(addend);
    Instructions::template load<1>(addend.part(upper_right));
    Instructions::template load<2>(addend.part(lower_left));
    Instructions::template load<3>(addend.part(lower_right));
  } else {
    Instructions::template zero<0>();
    Instructions::template zero<1>();
    Instructions::template zero<2>();
    Instructions::template zero<3>();
  }
  for (std::int64_t term = 0; term < right.rows; term += side) {
    Instructions::template load<4>(left.part({0, side, term, side}));
    Instructions::template load<6>(right.part({term, side, 0, side}));
    Instructions::template add_product<0, 4, 6>();
    Instructions::template load<7>(right.part({term, side, side, side}));
    Instructions::template add_product<1, 4, 7>();
    Instructions::template load<5>(left.part({side, side, term, side}));
    Instructions::template add_product<2, 5, 6>();
    Instructions::template add_product<3, 5, 7>();
    for (int count = 0; count < prefetches_a_step; ++count) {
      upcoming.advance();
    }
  }
  Instructions::template store<0>(product);
  Instructions::template store<1>(product.part(upper_right));
  Instructions::template store<2>(product.part(lower_left));
  Instructions::template store<3>(product.part(lower_right));
}

// The rows, columns and terms that fill no patch are left to `vectors`.
template <typename Instructions>
void multiply_block(const BlockProduct& block, Prefetcher& upcoming, const PairKernels& vectors) {
  constexpr std::int64_t patch = 2 * side;
  const ConstMatrix& left = block.left.stored;
  const std::int64_t rows = block.product.rows / patch * patch;
  const std::int64_t columns = block.product.columns / patch * patch;
  const std::int64_t terms = block.right.rows / side * side;

  Instructions::configure(Configuration{});
  for (std::int64_t row = 0; row < rows; row += patch) {
    for (std::int64_t column = 0; column < columns; column += patch) {
      const Tile part{row, patch, column, patch};
      multiply_patch<Instructions>(
          left.part({row, patch, 0, terms}), block.right.part({0, terms, column, patch}),
          block.product.part(part), part_if_any(block.addend, part), upcoming);
    }
  }
  Instructions::release();

  const auto multiply_rest = [&](const Tile& part, std::int64_t first_term, ConstMatrix addend) {
    const std::int64_t count = block.right.rows - first_term;
    if (part.rows > 0 && part.columns > 0 && count > 0) {
      vectors.multiply_block(
          {{left.part({part.first_row, part.rows, first_term, count})},
           block.right.part({first_term, count, part.first_column, part.columns}),
           block.product.part(part),
           part_if_any(addend, part)},
          upcoming);
    }
  };
  multiply_rest({0, rows, 0, columns}, terms, block.product);
  multiply_rest({0, rows, columns, block.product.columns - columns}, 0, block.addend);
  multiply_rest({rows, block.product.rows - rows, 0, block.product.columns}, 0, block.addend);
}

}  // namespace headrace::models::amx
