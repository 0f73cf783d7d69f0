// What attention does between its matrix products, where those are cuBLAS's.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"
#include "models/kernels/cuda/device/visibility.cuh"

namespace headrace::models::gpu {
namespace {

// Where a row that lies by head is among the tokens: one row, with no columns if it is padding.
__device__ __forceinline__ Rows token_place(const Heads& heads, const Rows& by_token,
                                            std::int64_t row) {
  const std::int64_t position = row % heads.padded_length();
  const std::int64_t matrix = row / heads.padded_length();
  const std::int64_t head = matrix % heads.count;
  const std::int64_t sequence = matrix / heads.count;
  return by_token.some_rows(sequence * heads.length + position, 1)
      .some_columns(head / heads.sharing(by_token) * heads.width,
                    position < heads.length ? heads.width : 0);
}

__global__ void split_heads_kernel(const Heads heads, const Rows by_token, const Rows by_head) {
  const std::int64_t row = team_row();
  const Rows place = token_place(heads, by_token, row);
  for_columns(row < by_head.rows ? by_head.columns : 0,
              [&](std::int64_t column) { store(load(place, 0, column), by_head, row, column); });
}

// The first of the heads that share a place adds them all, in order.
__global__ void join_heads_kernel(const Heads heads, const Rows by_head, const Rows by_token) {
  const std::int64_t row = team_row();
  const std::int64_t shares = heads.sharing(by_token);
  const bool is_first = row < by_head.rows && row / heads.padded_length() % shares == 0;
  const Rows place = token_place(heads, by_token, row);
  for_columns(is_first ? place.columns : 0, [&](std::int64_t column) {
    Pack sum = load(by_head, row, column);
    for (std::int64_t share = 1; share < shares; ++share) {
      add(load(by_head, row + share * heads.padded_length(), column), sum);
    }
    store(sum, place, 0, column);
  });
}

// One team's row of a SoftmaxJob.
struct Query {
  const SoftmaxJob& job;
  std::int64_t row = team_row();
  std::int64_t columns = 0;  // To write.
  std::int64_t begin = 0;    // The columns of the keys that it sees, of which padding has none.
  std::int64_t end = 0;
  float* log_sum = nullptr;
  std::uint64_t random_key = 0;

  __device__ __forceinline__ explicit Query(const SoftmaxJob& whole) : job(whole) {
    const std::int64_t position = job.first_query + row % job.queries;
    const std::int64_t head = row / job.queries % job.heads.count;
    const std::int64_t sequence = row / job.queries / job.heads.count;
    columns = row < job.scores.rows ? job.scores.columns : 0;
    if (columns == 0 || position >= job.heads.length) {
      return;
    }
    const Token token(job, sequence, position);
    begin = token.keys().begin - job.first_key;
    end = token.keys().end - job.first_key;
    if (job.log_sums.data != nullptr) {
      log_sum = &element(job.log_sums, sequence * job.heads.length + position, head);
    }
    if (job.random_keys != nullptr) {
      random_key = token.random_key(head);
    }
  }

  __device__ __forceinline__ bool sees_any_of(std::int64_t column) const {
    return column + pack_size > begin && column < end;
  }

  // Gives `filler` where the key is masked.
  __device__ __forceinline__ Pack seen(const Rows& by_key, std::int64_t column,
                                       float filler) const {
    Pack values = load(by_key.some_columns(0, end), row, column, filler);
    for_pack(
        [&](int index) { values.at[index] = column + index < begin ? filler : values.at[index]; });
    return values;
  }

  // Before dropout, and zeros where the key is masked.
  __device__ __forceinline__ Pack weights(std::int64_t column, float shift) const {
    Pack values = seen(job.scores, column, -INFINITY);
    for_pack(
        [&](int index) { values.at[index] = quick_exp(job.scale * values.at[index] - shift); });
    return values;
  }

  __device__ __forceinline__ Pack dropped(Pack values, std::int64_t column) const {
    if (job.random_keys != nullptr) {
      drop(values, job.first_key + column, random_key, job.dropout.probability);
    }
    return values;
  }
};

__global__ void softmax_forward_kernel(const SoftmaxJob job) {
  const Query query(job);
  const Rows visible = job.scores.some_columns(query.begin, query.end - query.begin);
  const float log_sum = log_sum_exp(visible, query.row, job.scale);
  if (query.log_sum != nullptr && threadIdx.x == 0) {
    *query.log_sum = log_sum;
  }
  for_columns(query.columns, [&](std::int64_t column) {
    const Pack weights =
        query.sees_any_of(column) ? query.dropped(query.weights(column, log_sum), column) : Pack{};
    store(weights, job.weights, query.row, column);
  });
}

__global__ void softmax_backward_kernel(const SoftmaxJob job, const Rows weight_gradient,
                                        const Rows score_gradient) {
  const Query query(job);
  const float log_sum = query.log_sum != nullptr ? *query.log_sum : 0;
  const auto load_gradient = [&](std::int64_t column) {
    return query.dropped(query.seen(weight_gradient, column, 0), column);
  };

  float mean = 0;
  for_columns(query.end, [&](std::int64_t column) {
    if (query.sees_any_of(column)) {
      const Pack weights = query.weights(column, log_sum);
      const Pack gradient = load_gradient(column);
      for_pack([&](int index) { mean += weights.at[index] * gradient.at[index]; });
    }
  });
  mean = team_sum(mean);

  for_columns(query.columns, [&](std::int64_t column) {
    Pack weights{};
    Pack gradient{};
    if (query.sees_any_of(column)) {
      weights = query.weights(column, log_sum);
      gradient = load_gradient(column);
      for_pack([&](int index) {
        gradient.at[index] = weights.at[index] * job.scale * (gradient.at[index] - mean);
      });
      weights = query.dropped(weights, column);
    }
    store(weights, job.weights, query.row, column);
    store(gradient, score_gradient, query.row, column);
  });
}

}  // namespace

cudaError_t split_heads(const Heads& heads, const Rows& by_token, const Rows& by_head,
                        cudaStream_t stream) {
  const auto [grid, block] = single_packs(by_head);
  return cuda::launch(split_heads_kernel, grid, block, stream, heads, by_token, by_head);
}

cudaError_t join_heads(const Heads& heads, const Rows& by_head, const Rows& by_token,
                       cudaStream_t stream) {
  const auto [grid, block] = single_packs(by_head);
  return cuda::launch(join_heads_kernel, grid, block, stream, heads, by_head, by_token);
}

cudaError_t softmax_forward(const SoftmaxJob& job, cudaStream_t stream) {
  const auto [grid, block] = whole_rows(job.scores);
  return cuda::launch(softmax_forward_kernel, grid, block, stream, job);
}

cudaError_t softmax_backward(const SoftmaxJob& job, const Rows& weight_gradient,
                             const Rows& score_gradient, cudaStream_t stream) {
  const auto [grid, block] = whole_rows(job.scores);
  return cuda::launch(softmax_backward_kernel, grid, block, stream, job, weight_gradient,
                      score_gradient);
}

}  // namespace headrace::models::gpu
