// Products of small bf16 matrices on tensor cores. A block of four warps works on 64 rows. Each
// warp holds a strip of 16 of those rows in its registers, and multiplies it by whole tiles in
// shared memory. A lane has values in two rows of its strip, the upper and the lower.
#pragma once

#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {

constexpr int block_rows = 64;
constexpr int strip_rows = 16;
constexpr int tile_threads = block_rows / strip_rows * warp_threads;

// A wider tile has fewer rows, so that four of them fit static shared memory. The padding puts
// eight neighbouring rows in different banks.
template <int Columns>
struct alignas(16) Tile {
  static constexpr int rows = 4096 / Columns;

  std::uint16_t at[rows][Columns + 8];
};

// In groups of 8 columns: this lane's two values in the upper row, and then those in the lower.
template <int Columns>
struct Sums {
  float at[Columns / 8][4];
};

// In squares of 16 columns.
template <int Columns>
struct Strip {
  cuda::FourMatrices at[Columns / 16];
};

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % warp_threads); }

// Among the block's 64. `side` is 0 for the upper row, and 1 for the lower.
__device__ __forceinline__ int own_row(int side) {
  return static_cast<int>(threadIdx.x / warp_threads) * strip_rows + side * 8 + lane() / 4;
}

// Calls body(side, column, group, place) for each of this lane's values, Sums::at[group][place].
template <int Columns, typename Body>
__device__ __forceinline__ void for_own_values(const Sums<Columns>& /*sums*/, const Body& body) {
  unrolled<Columns / 8>([&](int group) {
    unrolled<4>(
        [&](int place) { body(place / 2, group * 8 + lane() % 4 * 2 + place % 2, group, place); });
  });
}

// Calls body(side, group, pair) for each pair of values that this lane has in the block's rows of
// `matrix`, which begin at `first_row`.
template <int Columns, typename Body>
__device__ __forceinline__ void for_own_pairs(const Rows& matrix, int first_row, const Body& body) {
  unrolled<2>([&](int side) {
    const int row = first_row + own_row(side);
    auto* pairs = static_cast<std::uint32_t*>(matrix.data) + row * matrix.stride / 2 + lane() % 4;
    unrolled<Columns / 8>([&](int group) {
      if (row < matrix.rows && group * 8 < matrix.columns) {
        body(side, group, pairs[group * 4]);
      }
    });
  });
}

template <int Columns>
__device__ __forceinline__ std::uint32_t& pair_of(Strip<Columns>& strip, int side, int group) {
  return strip.at[group / 2].at[group % 2 * 2 + side];
}

// Gives zeros for what lies beyond the matrix.
template <int Columns>
__device__ __forceinline__ Strip<Columns> load_strip(const Rows& matrix, int first_row) {
  Strip<Columns> strip{};
  for_own_pairs<Columns>(matrix, first_row, [&](int side, int group, std::uint32_t pair) {
    pair_of(strip, side, group) = pair;
  });
  return strip;
}

template <int Columns>
__device__ __forceinline__ void store_strip(Strip<Columns> strip, const Rows& matrix,
                                            int first_row) {
  for_own_pairs<Columns>(matrix, first_row, [&](int side, int group, std::uint32_t& pair) {
    pair = pair_of(strip, side, group);
  });
}

// Multiplies the upper and the lower row each by its factor, and rounds.
template <int Columns>
__device__ __forceinline__ Strip<Columns> narrowed(const Sums<Columns>& sums, float upper = 1,
                                                   float lower = 1) {
  Strip<Columns> strip;
  unrolled<Columns / 8>([&](int group) {
    const auto& values = sums.at[group];
    pair_of(strip, 0, group) = cuda::to_bf16_pair(values[0] * upper, values[1] * upper);
    pair_of(strip, 1, group) = cuda::to_bf16_pair(values[2] * lower, values[3] * lower);
  });
  return strip;
}

// The whole block calls it. The tile gets zeros for what lies beyond the matrix.
template <int Columns>
__device__ __forceinline__ void start_loading(Tile<Columns>& tile, const Rows& matrix,
                                              int first_row) {
  constexpr int packs_a_row = Columns / pack_size;
  constexpr int rows_at_once = tile_threads / packs_a_row;
  const int column = static_cast<int>(threadIdx.x) % packs_a_row * pack_size;
  const auto* values = static_cast<const std::uint16_t*>(matrix.data);
  unrolled<Tile<Columns>::rows / rows_at_once>([&](int turn) {
    const int row = turn * rows_at_once + static_cast<int>(threadIdx.x) / packs_a_row;
    const bool is_present = first_row + row < matrix.rows && column < matrix.columns;
    const std::int64_t offset = is_present ? (first_row + row) * matrix.stride + column : 0;
    cuda::start_copy(&tile.at[row][column], values + offset, is_present);
  });
}

// sums += strip * tile, or strip * transpose(tile).
template <bool IsTransposed, int Columns, int Depth>
__device__ __forceinline__ void add_product(Sums<Columns>& sums, const Strip<Depth>& strip,
                                            const Tile<(IsTransposed ? Depth : Columns)>& tile) {
  // A load takes a square of the tile: both halves of its depth for one group of the sums' columns,
  // and then for the next.
  const int depth_offset = lane() / 8 % 2 * 8;
  const int column_offset = lane() / 16 * 8;
  unrolled<Depth / 16>([&](int square) {
    unrolled<Columns / 16>([&](int groups) {
      const int depth = square * 16 + depth_offset;
      const int column = groups * 16 + column_offset;
      const cuda::FourMatrices loaded =
          IsTransposed ? cuda::load_matrices<false>(&tile.at[column + lane() % 8][depth])
                       : cuda::load_matrices<true>(&tile.at[depth + lane() % 8][column]);
      cuda::multiply_add(sums.at[2 * groups], strip.at[square], loaded.at[0], loaded.at[1]);
      cuda::multiply_add(sums.at[2 * groups + 1], strip.at[square], loaded.at[2], loaded.at[3]);
    });
  });
}

// Each row of the strip with each row of the tile.
template <int Columns>
__device__ __forceinline__ Sums<Tile<Columns>::rows> dot_products(const Strip<Columns>& strip,
                                                                  const Tile<Columns>& tile) {
  Sums<Tile<Columns>::rows> sums{};
  add_product<true>(sums, strip, tile);
  return sums;
}

// Gives the four lanes that share a row the same total.
template <typename Combine>
__device__ __forceinline__ float across_row(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(0xffffffffU, value, 1));
  return combine(value, __shfl_xor_sync(0xffffffffU, value, 2));
}

// Calls use(first_row, buffer) for the tiles of rows from `begin` to `end`. Meanwhile the next are
// on their way to the other of two buffers, by fetch(first_row, buffer).
template <int TileRows, typename Fetch, typename Use>
__device__ __forceinline__ void for_tiles(int begin, int end, const Fetch& fetch, const Use& use) {
  fetch(begin, 0);
  for (int first_row = begin, buffer = 0; first_row < end; first_row += TileRows, buffer ^= 1) {
    cuda::await_copies();
    __syncthreads();  // All have these tiles, and all are done with the last.
    if (first_row + TileRows < end) {
      fetch(first_row + TileRows, buffer ^ 1);
    }
    use(first_row, buffer);
  }
}

}  // namespace headrace::models::gpu
