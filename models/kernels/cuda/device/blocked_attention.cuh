// What attention does between its matrix products, where those are cuBLAS's.
#pragma once

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/team.cuh"

namespace headrace::models::gpu {
namespace {

// Where a row that lies by head is among the tokens: one row, with no columns if it is padding.
__device__ __forceinline__ Rows token_place(const Heads& heads, const Rows& by_token,
                                            std::int64_t row) {
  const std::int64_t position = row % heads.padded_length();
  const std::int64_t matrix = row / heads.padded_length();
  const std::int64_t head = matrix % heads.count;
  const std::int64_t sample = matrix / heads.count % heads.samples;
  const std::int64_t part = matrix / heads.count / heads.samples;
  return by_token.some_rows(sample * heads.length + position, 1)
      .some_columns((part * heads.count + head) * heads.width,
                    position < heads.length ? heads.width : 0);
}

__global__ void split_heads_kernel(const Heads heads, const Rows by_token, const Rows by_head) {
  const std::int64_t row = team_row();
  const Rows place = token_place(heads, by_token, row);
  for_columns(row < by_head.rows ? by_head.columns : 0,
              [&](std::int64_t column) { store(load(place, 0, column), by_head, row, column); });
}

__global__ void join_heads_kernel(const Heads heads, const Rows by_head, const Rows by_token) {
  const std::int64_t row = team_row();
  const Rows place = token_place(heads, by_token, row);
  for_columns(row < by_head.rows ? place.columns : 0,
              [&](std::int64_t column) { store(load(by_head, row, column), place, 0, column); });
}

// One team's row of a SoftmaxJob.
struct Query {
  const SoftmaxJob& job;
  std::int64_t row = team_row();
  std::int64_t columns = 0;  // To write.
  std::int64_t visible = 0;  // The keys that it attends to, of which padding has none.
  float* log_sum = nullptr;
  std::uint64_t key = 0;

  __device__ __forceinline__ explicit Query(const SoftmaxJob& whole) : job(whole) {
    const std::int64_t position = job.first_query + row % job.queries;
    const std::int64_t head = row / job.queries % job.heads.count;
    const std::int64_t sample = row / job.queries / job.heads.count;
    columns = row < job.scores.rows ? job.scores.columns : 0;
    if (columns == 0 || position >= job.heads.length) {
      return;
    }
    visible = position + 1;
    log_sum = &element(job.log_sums, sample * job.heads.length + position, head);
    if (job.keys != nullptr) {
      key = query_key(job, sample, head, position);
    }
  }

  // Before dropout, and zeros where the key is masked.
  __device__ __forceinline__ Pack weights(std::int64_t column, float shift) const {
    Pack values = load(job.scores.some_columns(0, visible), row, column, -INFINITY);
    for_pack(
        [&](int index) { values.at[index] = quick_exp(job.scale * values.at[index] - shift); });
    return values;
  }

  __device__ __forceinline__ Pack dropped(Pack values, std::int64_t column) const {
    if (job.keys != nullptr) {
      drop(values, column, key, job.dropout.probability);
    }
    return values;
  }
};

__global__ void softmax_forward_kernel(const SoftmaxJob job) {
  const Query query(job);
  const float log_sum =
      log_sum_exp(job.scores.some_columns(0, query.visible), query.row, job.scale);
  if (query.visible > 0 && threadIdx.x == 0) {
    *query.log_sum = log_sum;
  }
  for_columns(query.columns, [&](std::int64_t column) {
    const bool is_masked = column >= query.visible;
    const Pack weights = is_masked ? Pack{} : query.dropped(query.weights(column, log_sum), column);
    store(weights, job.weights, query.row, column);
  });
}

__global__ void softmax_backward_kernel(const SoftmaxJob job, const Rows weight_gradient,
                                        const Rows score_gradient) {
  const Query query(job);
  const float log_sum = query.visible > 0 ? *query.log_sum : 0;
  const auto load_gradient = [&](std::int64_t column) {
    const Rows unmasked = weight_gradient.some_columns(0, query.visible);
    return query.dropped(load(unmasked, query.row, column), column);
  };

  float mean = 0;
  for_columns(query.visible, [&](std::int64_t column) {
    const Pack weights = query.weights(column, log_sum);
    const Pack gradient = load_gradient(column);
    for_pack([&](int index) { mean += weights.at[index] * gradient.at[index]; });
  });
  mean = team_sum(mean);

  for_columns(query.columns, [&](std::int64_t column) {
    Pack weights{};
    Pack gradient{};
    if (column < query.visible) {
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
