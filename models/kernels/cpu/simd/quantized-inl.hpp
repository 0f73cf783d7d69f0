// Quantized weights back to floats.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

HWY_INLINE void expand_int8_row(const QuantizedRows& row, float* target) {
  const hn::Rebind<std::int8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> integers;
  const auto* codes = reinterpret_cast<const std::int8_t*>(row.codes + row.first);
  const float scale = row.scales[row.first / row.stride];
  const std::int64_t columns = row.columns;
  std::int64_t column = 0;
  for (; column + lanes <= columns; column += lanes) {
    fetch(codes + column + 4 * row.stride);
    const auto whole = hn::PromoteTo(integers, hn::LoadU(bytes, codes + column));
    hn::StoreU(hn::Mul(hn::ConvertTo(floats, whole), splat(scale)), floats, target + column);
  }
  for (; column < columns; ++column) {
    target[column] = static_cast<float>(codes[column]) * scale;
  }
}

constexpr std::int64_t codes_a_word = 8;

// The codes in four bytes. The levels fill several vectors, each of which is looked in.
HWY_INLINE void expand_nf4_word(const std::uint8_t* codes, float scale, float* target) {
  const hn::CappedTag<float, codes_a_word> values;
  const hn::RebindToSigned<decltype(values)> integers;
  constexpr auto count = static_cast<int>(hn::MaxLanes(values));
  static constexpr std::int32_t shifts[codes_a_word] = {4, 0, 12, 8, 20, 16, 28, 24};
  std::int32_t word = 0;
  std::memcpy(&word, codes, sizeof word);
  for (int first = 0; first < codes_a_word; first += count) {
    const auto shifted = hn::Shr(hn::Set(integers, word), hn::LoadU(integers, shifts + first));
    const auto code = hn::And(shifted, hn::Set(integers, nf4_level_count - 1));
    const auto lane = hn::IndicesFromVec(values, hn::And(code, hn::Set(integers, count - 1)));
    auto level = hn::TableLookupLanes(hn::LoadU(values, nf4_levels), lane);
    for (int lowest = count; lowest < nf4_level_count; lowest += count) {
      const auto is_earlier = hn::RebindMask(values, hn::Lt(code, hn::Set(integers, lowest)));
      level = hn::IfThenElse(is_earlier, level,
                             hn::TableLookupLanes(hn::LoadU(values, nf4_levels + lowest), lane));
    }
    hn::StoreU(hn::Mul(level, hn::Set(values, scale)), values, target + first);
  }
}

// A row may begin anywhere in a block, and even within a byte.
HWY_INLINE void expand_nf4_row(const QuantizedRows row, float* target) {
  const std::int64_t end = row.first + row.columns;
  std::int64_t index = row.first;
  const auto expand_singly_until = [&](std::int64_t stop) {
    for (; index < stop; ++index) {
      *target++ = nf4_levels[row.nf4_code(index)] * row.scales[index / nf4_block];
    }
  };
  expand_singly_until(std::min(end, round_up(index, nf4_block)));
  for (; index + nf4_block <= end; index += nf4_block) {
    const std::uint8_t* codes = row.codes + index / 2;
    const float* scale = row.scales + index / nf4_block;
    fetch(codes + 2 * row.stride);
    fetch(scale + 4 * row.stride / nf4_block);
#pragma GCC unroll 8
    for (std::int64_t done = 0; done < nf4_block; done += codes_a_word) {
      expand_nf4_word(codes + done / 2, *scale, target + done);
    }
    target += nf4_block;
  }
  expand_singly_until(end);
}

void expand(const QuantizedRows& from, Matrix to) {
  for (std::int64_t row = 0; row < from.rows; ++row) {
    if (from.format == Quantization::nf4) {
      expand_nf4_row(from.some_rows(row, 1), to.row(row));
    } else {
      expand_int8_row(from.some_rows(row, 1), to.row(row));
    }
  }
}

// Through a patch that stays in the first-level cache.
void expand_transposed(const QuantizedRows& from, Matrix to) {
  constexpr std::int64_t patch_columns = 256;
  constexpr std::int64_t patch_stride = padded_stride(patch_columns);
  HWY_ALIGN float room[line_floats * patch_stride];
  for (std::int64_t row = 0; row < from.rows; row += line_floats) {
    for (std::int64_t column = 0; column < from.columns; column += patch_columns) {
      const Matrix patch{room, std::min(line_floats, from.rows - row),
                         std::min(patch_columns, from.columns - column), patch_stride};
      expand(from.some_rows(row, patch.rows).some_columns(column, patch.columns), patch);
      transpose<float>(patch, to.part({column, patch.columns, row, patch.rows}));
    }
  }
}

}  // namespace headrace::models::HWY_NAMESPACE
