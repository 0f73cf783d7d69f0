#include "models/kernels/cpu/epilogue.hpp"

namespace headrace::models::cpu {
namespace {

void drop_tile(const HostPass& pass, const Pointwise& dropout, Matrix values, const Tile& tile) {
  for (std::int64_t token = tile.first_row; token < tile.first_row + tile.rows; ++token) {
    const std::span row(values.row(token) + tile.first_column, tile.columns);
    const auto [sample, position] = pass.place_of(token);
    const std::uint64_t key = pass.random_key(dropout.salt, sample, position);
    pass.simd().dropout(row, tile.first_column, key, dropout.probability);
  }
}

}  // namespace

void FinishTile::operator()(const Tile& tile) const {
  Matrix values = matrix_of(output.rows);
  for (const Pointwise& pointwise : output.epilogue.pointwise) {
    const Matrix slopes = matrix_of(pointwise.slopes);
    switch (pointwise.kind) {
      case Pointwise::Kind::gelu:
        pass.simd().gelu(values.part(tile), part_if_any(slopes, tile));
        break;
      case Pointwise::Kind::multiply_by_slopes:
        pass.simd().multiply(values.part(tile), slopes.part(tile));
        values = slopes;
        break;
      case Pointwise::Kind::scale: pass.simd().scale(pointwise.factor, values.part(tile)); break;
      case Pointwise::Kind::dropout: drop_tile(pass, pointwise, values, tile); break;
    }
  }
  if (const Rows& addend = output.epilogue.addend; addend.data != nullptr) {
    pass.simd().add(matrix_of(addend).part(tile), values.part(tile));
  }
}

}  // namespace headrace::models::cpu
