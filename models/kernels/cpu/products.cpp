#include "models/kernels/cpu/products.hpp"

#include <array>
#include <type_traits>

#include "models/kernels/cpu/cut.hpp"
#include "models/kernels/cpu/packing.hpp"

namespace headrace::models::cpu {
namespace {

// The terms are summed in runs of at most this many. That fixes the order of every sum, so it must
// depend on nothing but the product's depth.
constexpr std::int64_t longest_run = 640;

// A packed block of the right factor shares the second-level cache with the next one's source.
constexpr std::int64_t block_floats = 48 << 10;
constexpr std::int64_t widest_block = 512;

// Within a tile of the result, each factor is packed once.
constexpr Extent largest_tile{.rows = 512, .columns = 4096};

// An epilogue gets this many rows of a block at a time, while they are in the cache.
constexpr std::int64_t rows_a_band = 3 * cut_unit.rows;

// A thread's scratch has room for a block of each factor, and then the PairPacker's.
constexpr std::int64_t left_floats = longest_run * padded_stride(largest_tile.rows);
constexpr std::int64_t right_floats = block_floats + longest_run * line_floats;
static_assert(std::max({longest_run, widest_block, largest_tile.rows}) <= PairPacker::longest_side);

template <typename Stored>
struct Product {
  Factor left;
  FactorOf<Stored> right;
  Matrix result;
  ConstMatrix addend;
  const OnTile* done = nullptr;

  [[nodiscard]] std::int64_t depth() const { return left.columns(); }
};

// A product with a short side is limited by memory, so rounding its factors would only cost time.
template <typename Stored>
const PairKernels* pairs_for(const Workspace& workspace, const Product<Stored>& product) {
  constexpr std::int64_t shortest_side = 64;
  const std::int64_t side =
      std::min({product.result.rows, product.result.columns, product.depth()});
  return side >= shortest_side ? workspace.pairs : nullptr;
}

// One thread's work on a product.
template <typename Stored>
class Multiplier {
 public:
  Multiplier(const Workspace& workspace, const Product<Stored>& product, float* scratch)
      : simd_(workspace.simd),
        pairs_(pairs_for(workspace, product)),
        product_(product),
        scratch_(scratch),
        run_(even_length(product.depth(), longest_run, 2 * line_floats)) {}

  void multiply_share(const Tile& share) const {
    const Grid tiles(share, {even_length(share.rows, largest_tile.rows, cut_unit.rows),
                             even_length(share.columns, largest_tile.columns, cut_unit.columns)});
    for (std::int64_t index = 0; index < tiles.size(); ++index) {
      multiply_tile(tiles[index]);
    }
  }

 private:
  void multiply_tile(const Tile& tile) const {
    const std::int64_t packed_rows = pairs_ != nullptr ? run_ / 2 : run_;
    const std::int64_t width =
        std::min(block_floats / packed_rows / cut_unit.columns * cut_unit.columns, widest_block);
    const Grid blocks({0, product_.depth(), tile.first_column, tile.columns}, {run_, width});
    Factor left;
    for (std::int64_t index = 0; index < blocks.size(); ++index) {
      const Tile block = blocks[index];
      if (block.first_column == tile.first_column) {
        left = pack_left(
            product_.left.part({tile.first_row, tile.rows, block.first_row, block.rows}), tile);
      }
      const ConstMatrix right = pack_right(product_.right.part(block), tile);
      std::array<Region, 1> next;
      if (index + 1 < blocks.size()) {
        next[0] = region_of(product_.right.part(blocks[index + 1]).stored);
      }
      Prefetcher upcoming(next);
      const ConstMatrix addend =
          block.first_row == 0 ? product_.addend : ConstMatrix(product_.result);
      for (std::int64_t row = 0; row < tile.rows; row += rows_a_band) {
        const Tile band{tile.first_row + row, std::min(rows_a_band, tile.rows - row),
                        block.first_column, block.columns};
        (pairs_ != nullptr ? pairs_->multiply_block : simd_.multiply_block)(
            {left.some_rows(row, band.rows), right, product_.result.part(band),
             part_if_any(addend, band)},
            upcoming);
        if (product_.done != nullptr && block.first_row + block.rows == product_.depth()) {
          (*product_.done)(band);
        }
      }
    }
  }

  [[nodiscard]] PairPacker pair_packer() const {
    return {simd_, *pairs_, scratch_ + left_floats + right_floats};
  }

  // Floats are read where they lie, unless the rows of a transposed factor would crowd into a few
  // of the caches' sets.
  [[nodiscard]] Factor pack_left(const Factor& block, const Tile& tile) const {
    if (pairs_ != nullptr) {
      const Matrix packed = Matrix::padded(scratch_, block.rows(), (block.columns() + 1) / 2);
      pair_packer().pack_left(block, packed);
      return {packed};
    }
    const ConstMatrix& stored = block.stored;
    if (!block.is_transposed || stored.stride == padded_stride(stored.stride) ||
        tile.columns <= cut_unit.columns) {
      return block;
    }
    const Matrix packed = Matrix::padded(scratch_, stored.rows, stored.columns);
    simd_.copy(stored, packed);
    return {packed, true};
  }

  // Floats that only a few rows will read are not worth a copy.
  [[nodiscard]] ConstMatrix pack_right(const FactorOf<Stored>& block, const Tile& tile) const {
    float* memory = scratch_ + left_floats;
    if (pairs_ != nullptr) {
      const Matrix packed = Matrix::padded(memory, (block.rows() + 1) / 2, block.columns());
      pair_packer().pack_right(block, packed);
      return packed;
    }
    if constexpr (std::is_same_v<Stored, ConstMatrix>) {
      if (!block.is_transposed && tile.rows <= line_floats) {
        return block.stored;
      }
    }
    const Matrix packed = Matrix::padded(memory, block.rows(), block.columns());
    pack(simd_, block, packed);
    return packed;
  }

  const SimdKernels& simd_;
  const PairKernels* pairs_;  // Null for a product in f32.
  const Product<Stored>& product_;
  float* scratch_;
  std::int64_t run_;
};

template <typename Stored>
Status multiply(Workspace& workspace, const Product<Stored>& product) {
  const Grid shares = shares_of(product.result.whole(), product.depth(), workspace.threads());
  float* scratch = TRY(workspace.for_kernel.reserve(shares.size() * product_floats_a_thread()));
  workspace.for_tasks(shares.size(), [&](std::int64_t share, int /*thread*/) {
    Multiplier(workspace, product, scratch + share * product_floats_a_thread())
        .multiply_share(shares[share]);
  });
  return {};
}

// For a few tokens, and a weight that is stored as [outputs, inputs]. One in f32 or bf16 is read
// where it lies.
template <typename Float>
Status multiply_by_rows_in_place(Workspace& workspace, ConstMatrix left, MatrixOf<Float> weight,
                                 void (*dot_products)(ConstMatrix, MatrixOf<Float>, Matrix),
                                 Matrix product, const OnTile& done) {
  workspace.for_strips(product, [&](const Tile& strip) {
    dot_products(left, weight.some_rows(strip.first_column, strip.columns), product.part(strip));
    done(strip);
  });
  return {};
}

Status multiply_by_rows(Workspace& workspace, ConstMatrix left, ConstMatrix weight, Matrix product,
                        const OnTile& done) {
  return multiply_by_rows_in_place(workspace, left, weight, workspace.simd.dot_products, product,
                                   done);
}

Status multiply_by_rows(Workspace& workspace, ConstMatrix left, NarrowMatrix weight, Matrix product,
                        const OnTile& done) {
  return multiply_by_rows_in_place(workspace, left, weight, workspace.simd.narrow_dot_products,
                                   product, done);
}

// Any other is widened a few rows at a time.
template <typename Stored>
Status multiply_by_rows(Workspace& workspace, ConstMatrix left, const Stored& weight,
                        Matrix product, const OnTile& done) {
  constexpr std::int64_t rows_at_once = 4;
  constexpr std::int64_t rows_a_task = 128;
  const Matrix rooms =
      TRY(workspace.for_kernel.reserve(workspace.threads() * rows_at_once, weight.columns));
  const Grid strips(product.whole(), {product.rows, rows_a_task});
  workspace.for_tasks(strips.size(), [&](std::int64_t task, int thread) {
    const Grid parts(strips[task], {product.rows, rows_at_once});
    for (std::int64_t index = 0; index < parts.size(); ++index) {
      const Tile part = parts[index];
      const Matrix room = rooms.some_rows(thread * rows_at_once, part.columns);
      pack(workspace.simd, FactorOf<Stored>{weight.some_rows(part.first_column, part.columns)},
           room);
      workspace.simd.dot_products(left, room, product.part(part));
    }
    done(strips[task]);
  });
  return {};
}

}  // namespace

Status multiply_by_weight(Workspace& workspace, ConstMatrix activations, const Weight& weight,
                          ConstMatrix addend, Matrix product, const OnTile& done) {
  // As in generating, where reading the weight is all of the work.
  constexpr std::int64_t few_tokens = 4;
  const auto compute = [&]<typename Stored>(const Stored& stored) {
    if (activations.rows <= few_tokens && weight.is_transposed) {
      const auto add_and_report = [&](const Tile& tile) {
        if (addend.data != nullptr) {
          workspace.simd.add(addend.part(tile), product.part(tile));
        }
        done(tile);
      };
      return multiply_by_rows(workspace, activations, stored, product, std::cref(add_and_report));
    }
    return multiply<Stored>(
        workspace, {{activations}, {stored, weight.is_transposed}, product, addend, &done});
  };
  if (weight.quantized) {
    return compute(*weight.quantized);
  }
  switch (weight.stored.dtype) {
    case DType::bf16: return compute(narrow_matrix_of<BFloat16>(weight.stored));
    case DType::f16: return compute(narrow_matrix_of<Float16>(weight.stored));
    default: return compute(ConstMatrix(matrix_of(weight.stored)));
  }
}

Status add_product_over_tokens(Workspace& workspace, ConstMatrix left, ConstMatrix right,
                               Matrix sums) {
  return multiply<ConstMatrix>(workspace, {{left, true}, {right}, sums, sums});
}

std::int64_t product_floats_a_thread() {
  return left_floats + right_floats + PairPacker::scratch_floats;
}

}  // namespace headrace::models::cpu
