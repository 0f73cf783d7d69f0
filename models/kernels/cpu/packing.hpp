// Copies a block of a factor, however it is stored, into the form that a product's kernel reads.
#pragma once

#include "models/kernels/cpu/simd/kernels.hpp"

namespace headrace::models::cpu {

// As floats, and not transposed.
inline void pack(const SimdKernels& simd, const Factor& block, Matrix packed) {
  (block.is_transposed ? simd.transpose : simd.copy)(block.stored, packed);
}

inline void pack(const SimdKernels& simd, const FactorOf<NarrowMatrix>& block, Matrix packed) {
  (block.is_transposed ? simd.widen_transposed : simd.widen)(block.stored, packed);
}

inline void pack(const SimdKernels& simd, const FactorOf<HalfMatrix>& block, Matrix packed) {
  (block.is_transposed ? simd.widen_half_transposed : simd.widen_half)(block.stored, packed);
}

inline void pack(const SimdKernels& simd, const FactorOf<QuantizedRows>& block, Matrix packed) {
  (block.is_transposed ? simd.expand_transposed : simd.expand)(block.stored, packed);
}

// As pairs of bf16.
class PairPacker {
 public:
  static constexpr std::int64_t longest_side = 640;

  // A block passes through in strips, which stay in the first-level cache.
  static constexpr std::int64_t strip_rows = 2 * line_floats;
  static constexpr std::int64_t scratch_floats = 2 * strip_rows * padded_stride(longest_side);

  PairPacker(const SimdKernels& simd, const PairKernels& pairs, float* scratch)
      : simd_(simd), pairs_(pairs), scratch_(scratch) {}

  void pack_left(const Factor& block, Matrix packed) const {
    pack_pairs(block, block.is_transposed ? Pairs::of_rows : Pairs::of_columns, packed);
  }

  template <typename Stored>
  void pack_right(const FactorOf<Stored>& block, Matrix packed) const {
    pack_pairs(block, block.is_transposed ? Pairs::of_columns : Pairs::of_rows, packed);
  }

 private:
  enum class Pairs : bool { of_rows, of_columns };  // Of the matrix as it is stored.

  template <typename Stored>
  void pack_pairs(const FactorOf<Stored>& block, Pairs pairs, Matrix packed) const {
    const Stored& stored = block.stored;
    const std::int64_t rows_a_pair = pairs == Pairs::of_rows ? 2 : 1;
    const std::int64_t columns = block.is_transposed ? packed.rows : packed.columns;
    for (std::int64_t first = 0; first < stored.rows; first += strip_rows) {
      const Stored strip = stored.some_rows(first, std::min(strip_rows, stored.rows - first));
      const std::int64_t rows = divide_rounding_up(strip.rows, rows_a_pair);
      if (block.is_transposed) {
        const Matrix paired = Matrix::padded(scratch_, rows, columns);
        pair(strip, pairs, paired);
        simd_.transpose(paired, packed.some_columns(first / rows_a_pair, rows));
      } else {
        pair(strip, pairs, packed.some_rows(first / rows_a_pair, rows));
      }
    }
  }

  void pair(ConstMatrix strip, Pairs pairs, Matrix paired) const {
    (pairs == Pairs::of_rows ? pairs_.pair_rows : pairs_.pair_columns)(strip, paired);
  }

  void pair(NarrowMatrix strip, Pairs pairs, Matrix paired) const {
    (pairs == Pairs::of_rows ? pairs_.pair_narrow_rows : pairs_.pair_narrow_columns)(strip, paired);
  }

  // Any other form goes by way of floats.
  template <typename Stored>
  void pair(const Stored& strip, Pairs pairs, Matrix paired) const {
    const Matrix wide = Matrix::padded(scratch_ + scratch_floats / 2, strip.rows, strip.columns);
    pack(simd_, FactorOf<Stored>{strip}, wide);
    pair(ConstMatrix(wide), pairs, paired);
  }

  const SimdKernels& simd_;
  const PairKernels& pairs_;
  float* scratch_;
};

}  // namespace headrace::models::cpu
