#include "models/kernels/cpu/loss.hpp"

namespace headrace::models::cpu {
namespace {

template <typename Float>
std::span<Float> row_of(MatrixOf<Float> matrix, std::int64_t token) {
  return {matrix.row(token), static_cast<std::size_t>(matrix.columns)};
}

// Calls body(token) for every token, and done(band) after each band of them.
template <typename Body, typename Done>
void for_tokens(const HostPass& pass, ConstMatrix predictions, const Body& body, const Done& done) {
  pass.workspace.for_bands(predictions, [&](const Tile& band) {
    for (std::int64_t token = band.first_row; token < band.first_row + band.rows; ++token) {
      body(token);
    }
    done(band);
  });
}

LossSum cross_entropy(const HostPass& pass, ConstMatrix logits, Matrix log_sums) {
  const auto normalize = [&](std::int64_t token) {
    if (pass.target_class(token) != ignored_class) {
      *log_sums.row(token) = pass.simd().log_sum_exp(row_of(logits, token));
    }
  };
  for_tokens(pass, logits, normalize, [](const Tile&) {});
  LossSum loss;
  for (std::int64_t token = 0; token < logits.rows; ++token) {
    if (const std::int64_t target = pass.target_class(token); target != ignored_class) {
      loss.sum += double{*log_sums.row(token)} - logits.row(token)[target];
      loss.weight += 1;
    }
  }
  return loss;
}

LossSum squared_error(const HostPass& pass, ConstMatrix predictions, Matrix row_sums) {
  const auto measure = [&](std::int64_t token) {
    *row_sums.row(token) = pass.simd().squared_distance(row_of(predictions, token),
                                                        matrix_of(pass.target_values).row(token));
  };
  for_tokens(pass, predictions, measure, [](const Tile&) {});
  LossSum loss{.weight = static_cast<double>(predictions.rows * predictions.columns)};
  for (std::int64_t token = 0; token < predictions.rows; ++token) {
    loss.sum += *row_sums.row(token);
  }
  return loss;
}

}  // namespace

LossSum loss_forward(Loss loss, const HostPass& pass, ConstMatrix predictions, Matrix saved) {
  return loss == Loss::cross_entropy ? cross_entropy(pass, predictions, saved)
                                     : squared_error(pass, predictions, saved);
}

void loss_backward(Loss loss, const HostPass& pass, Matrix predictions, ConstMatrix saved,
                   float factor, const OnTile& done) {
  const auto differentiate = [&](std::int64_t token) {
    const std::span<float> row = row_of(predictions, token);
    if (loss == Loss::mean_squared_error) {
      pass.simd().scaled_difference(row, matrix_of(pass.target_values).row(token), 2 * factor);
    } else if (const std::int64_t target = pass.target_class(token); target == ignored_class) {
      std::ranges::fill(row, 0.0F);
    } else {
      pass.simd().scaled_softmax(row, *saved.row(token), factor);
      row[target] -= factor;
    }
  };
  for_tokens(pass, predictions, differentiate, done);
}

}  // namespace headrace::models::cpu
