// Causal attention for one head. A block of queries at a time meets the keys up to its own end, so
// that its scores stay in the first-level cache and hardly any masked score is computed. The
// backward computes the scores again instead of keeping length^2 of them.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

constexpr std::int64_t query_block = line_floats;

void clear(Matrix matrix) {
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    float* target = matrix.row(row);
    for_each_vector(matrix.columns, [&](auto at) HWY_ATTR { at.store(splat(0), target); });
  }
}

// Hands out scratch matrices whose sides are padded to whole cache lines.
class PaddedScratch {
 public:
  explicit PaddedScratch(float* memory) : next_(memory) {}

  static std::int64_t size(std::int64_t rows, std::int64_t columns) {
    return round_up(rows, line_floats) * padded_stride(columns);
  }

  Matrix take(std::int64_t rows, std::int64_t columns) {
    const Matrix matrix{next_, round_up(rows, line_floats), round_up(columns, line_floats),
                        padded_stride(columns)};
    next_ += size(rows, columns);
    return matrix;
  }

  Matrix zeros(std::int64_t rows, std::int64_t columns) {
    const Matrix matrix = take(rows, columns);
    clear(matrix);
    return matrix;
  }

  Matrix copy_of(ConstMatrix source) {
    const Matrix matrix = with_zero_padding(source.rows, source.columns);
    copy(source, matrix);
    return matrix;
  }

  Matrix transpose_of(ConstMatrix source) {
    const Matrix matrix = with_zero_padding(source.columns, source.rows);
    transpose<float>(source, matrix);
    return matrix;
  }

 private:
  Matrix with_zero_padding(std::int64_t rows, std::int64_t columns) {
    const Matrix matrix = take(rows, columns);
    clear(matrix.some_rows(rows, matrix.rows - rows));
    clear(matrix.some_columns(columns, matrix.columns - columns));
    return matrix;
  }

  float* next_;
};

// What the backward takes, which is more than the forward does.
std::int64_t attention_scratch(std::int64_t length, std::int64_t head_width) {
  return 6 * PaddedScratch::size(length, head_width) + 2 * PaddedScratch::size(head_width, length) +
         2 * PaddedScratch::size(query_block, length);
}

// The keys that a block of queries meets: whole blocks, up to the end of its own.
struct SeenKeys {
  std::int64_t first = 0;
  std::int64_t count = 0;

  SeenKeys(const AttentionHead& head, std::int64_t first_query) {
    if (head.window > 0 && first_query >= head.window) {
      first = (first_query - head.window + 1) / query_block * query_block;
    }
    count = first_query + query_block - first;
  }
};

// Scores the block of queries from `first` against the keys that it meets, with minus infinity
// where the key comes after the query or before its window. The scale is left to the softmax.
Matrix score_block(const AttentionHead& head, ConstMatrix queries, ConstMatrix transposed_keys,
                   std::int64_t first, Matrix room, Prefetcher& prefetcher) {
  const SeenKeys seen(head, first);
  const Matrix scores = room.some_columns(0, seen.count);
  multiply_block({{queries.some_rows(first, query_block)},
                  transposed_keys.some_columns(seen.first, seen.count),
                  scores},
                 prefetcher);
  for (std::int64_t row = 0; row < query_block; ++row) {
    float* diagonal = scores.row(row) + first - seen.first;
    for_each_vector(query_block, [&](auto at) HWY_ATTR {
      const auto later = hn::Gt(hn::Iota(floats, 0), splat(static_cast<float>(row - at.first)));
      at.store(hn::IfThenElse(later, splat(minus_infinity), at.load(diagonal)), diagonal);
    });
    if (const std::int64_t earlier = first + row - head.window + 1 - seen.first;
        head.window > 0 && earlier > 0) {
      std::fill_n(scores.row(row), earlier, minus_infinity);
    }
  }
  return scores;
}

HWY_INLINE std::span<float> row_of(Matrix matrix, std::int64_t row) {
  return {matrix.row(row), static_cast<std::size_t>(matrix.columns)};
}

// Applies the mask of the query at `position`, which is the same for weights and their gradients.
HWY_INLINE void drop_weights(const AttentionHead& head, std::int64_t position,
                             std::span<float> row) {
  if (head.dropout > 0) {
    const SeenKeys seen(head, position / query_block * query_block);
    dropout(row, seen.first, mix(head.random_key, static_cast<std::uint64_t>(position)),
            head.dropout);
  }
}

// Turns a block's scores into weights that are not yet divided by their sums.
HWY_INLINE void exponentiate(Matrix scores, float scale, float* shifts, float* sums) {
  for (std::int64_t row = 0; row < query_block; ++row) {
    shifts[row] = scale * largest_in(row_of(scores, row));
  }
  for (std::int64_t row = 0; row < query_block; ++row) {
    float* weights = scores.row(row);
    const Vector shift = splat(shifts[row]);
    Vector sum = splat(0);
    for_each_vector(scores.columns, [&](auto at) HWY_ATTR {
      const Vector weight = exponential(hn::MulSub(at.load(weights), splat(scale), shift));
      at.store(weight, weights);
      sum = hn::Add(sum, weight);
    });
    sums[row] = sum_of(sum);
  }
}

void attention_forward(const AttentionHead& head, Matrix output) {
  const std::int64_t length = output.rows;
  Prefetcher prefetcher(head.upcoming);
  PaddedScratch scratch(head.scratch);
  const Matrix queries = scratch.copy_of(head.queries);
  const Matrix transposed_keys = scratch.transpose_of(head.keys);
  const Matrix values = scratch.copy_of(head.values);
  const Matrix score_room = scratch.take(query_block, length);
  const Matrix mixed = scratch.take(query_block, output.columns);

  for (std::int64_t first = 0; first < length; first += query_block) {
    const std::int64_t rows = std::min(query_block, length - first);
    const SeenKeys seen(head, first);
    const Matrix weights =
        score_block(head, queries, transposed_keys, first, score_room, prefetcher);
    float shifts[query_block];
    float sums[query_block];
    exponentiate(weights, head.scale, shifts, sums);
    for (std::int64_t row = 0; row < rows; ++row) {
      *head.log_sums.row(first + row) = shifts[row] + std::log(sums[row]);
      drop_weights(head, first + row, row_of(weights, row));
    }
    multiply_block({{weights}, values.some_rows(seen.first, seen.count), mixed}, prefetcher);
    for (std::int64_t row = 0; row < rows; ++row) {
      const Vector share = splat(1 / sums[row]);
      const float* source = mixed.row(row);
      float* target = output.row(first + row);
      for_each_vector(output.columns,
                      [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(source), share), target); });
    }
  }
}

// Turns the scores of the query at `position` into the weights that the forward applied, and the
// gradient of those weights into the gradient of the scores.
HWY_INLINE void softmax_backward(const AttentionHead& head, std::int64_t position,
                                 std::span<float> score_row, std::span<float> gradient_row) {
  float* scores = score_row.data();
  float* gradients = gradient_row.data();
  const Vector scale = splat(head.scale);
  const Vector log_sum = splat(*head.log_sums.row(position));
  drop_weights(head, position, gradient_row);
  Vector mean = splat(0);
  for_each_vector(score_row.size(), [&](auto at) HWY_ATTR {
    const Vector weight = exponential(hn::MulSub(at.load(scores), scale, log_sum));
    at.store(weight, scores);
    mean = hn::MulAdd(weight, at.load(gradients), mean);
  });
  mean = hn::SumOfLanes(floats, mean);
  for_each_vector(score_row.size(), [&](auto at) HWY_ATTR {
    at.store(hn::Mul(hn::Mul(at.load(scores), scale), hn::Sub(at.load(gradients), mean)),
             gradients);
  });
  drop_weights(head, position, score_row);
}

void attention_backward(const AttentionHead& head, ConstMatrix output_gradient,
                        const AttentionGradients& gradients) {
  const std::int64_t length = output_gradient.rows;
  const std::int64_t width = output_gradient.columns;
  Prefetcher prefetcher(head.upcoming);
  PaddedScratch scratch(head.scratch);
  const Matrix queries = scratch.copy_of(head.queries);
  const Matrix keys = scratch.copy_of(head.keys);
  const Matrix transposed_keys = scratch.transpose_of(keys);
  const Matrix transposed_values = scratch.transpose_of(head.values);
  const Matrix incoming = scratch.copy_of(output_gradient);
  const Matrix query_gradient = scratch.take(query_block, width);
  const Matrix key_gradient = scratch.zeros(length, width);
  const Matrix value_gradient = scratch.zeros(length, width);
  const Matrix score_room = scratch.take(query_block, length);
  const Matrix gradient_room = scratch.take(query_block, length);

  for (std::int64_t first = 0; first < length; first += query_block) {
    const std::int64_t rows = std::min(query_block, length - first);
    const SeenKeys seen(head, first);
    const Matrix weights =
        score_block(head, queries, transposed_keys, first, score_room, prefetcher);
    const Matrix score_gradient = gradient_room.some_columns(0, seen.count);
    multiply_block({{incoming.some_rows(first, query_block)},
                    transposed_values.some_columns(seen.first, seen.count),
                    score_gradient},
                   prefetcher);
    for (std::int64_t row = 0; row < rows; ++row) {
      softmax_backward(head, first + row, row_of(weights, row), row_of(score_gradient, row));
    }
    const Matrix value_sums = value_gradient.some_rows(seen.first, seen.count);
    const Matrix key_sums = key_gradient.some_rows(seen.first, seen.count);
    multiply_block({{weights, true}, incoming.some_rows(first, rows), value_sums, value_sums},
                   prefetcher);
    multiply_block({{score_gradient, true}, queries.some_rows(first, rows), key_sums, key_sums},
                   prefetcher);
    multiply_block({{score_gradient}, keys.some_rows(seen.first, seen.count), query_gradient},
                   prefetcher);
    if (gradients.queries.data != nullptr) {
      copy(query_gradient.part({0, rows, 0, width}), gradients.queries.some_rows(first, rows));
    }
  }
  if (gradients.keys.data != nullptr) {
    copy(key_gradient.part(output_gradient.whole()), gradients.keys);
  }
  if (gradients.values.data != nullptr) {
    copy(value_gradient.part(output_gradient.whole()), gradients.values);
  }
}

void attend_once(const AttentionHead& head, Matrix output) {
  const Matrix weights = Matrix::dense(head.scratch, 1, head.keys.rows);
  dot_products<float>(head.queries, head.keys, weights);
  scale_by(head.scale, weights);
  scaled_softmax(row_of(weights, 0), log_sum_exp(row_of(weights, 0)), 1);
  Prefetcher nothing;
  multiply_block({{weights}, head.values, output}, nothing);
}

}  // namespace headrace::models::HWY_NAMESPACE
