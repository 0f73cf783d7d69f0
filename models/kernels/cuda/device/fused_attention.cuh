// Causal attention whose scores never leave the registers. A block takes 64 positions of one head,
// and walks over the tiles of positions that they meet.
//
// The backward is two kernels, one for the queries' gradient and one for the keys' and values'.
// Both compute the scores, but then each sum has one owner, and needs no atomics.
#pragma once

#include <numbers>

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/strips.cuh"

namespace headrace::models::gpu {
namespace {

static_assert(tile_side == widest_fused_head);

// A block's head. Scores are kept in powers of two, which is the GPU's own exponential.
struct Head {
  const AttentionJob& job;
  int length = static_cast<int>(job.heads.length);
  unsigned sample = blockIdx.x / static_cast<unsigned>(job.heads.count);
  unsigned index = blockIdx.x % static_cast<unsigned>(job.heads.count);
  float exponent_scale = job.scale * std::numbers::log2e_v<float>;

  // Its columns in a matrix with a row for each token.
  __device__ __forceinline__ Rows in(const Rows& by_token, Part part = Part::queries) const {
    const std::int64_t heads_before = static_cast<int>(part) * job.heads.count + index;
    return by_token.some_rows(sample * job.heads.length, length)
        .some_columns(heads_before * job.heads.width, job.heads.width);
  }

  __device__ __forceinline__ float& log_sum(int position) const {
    return element(job.log_sums, sample * job.heads.length + position, index);
  }

  __device__ __forceinline__ QueryFacts* facts(const AttentionGradients& gradients) const {
    return gradients.facts + blockIdx.x * job.heads.length;
  }

  template <bool Drops>
  __device__ __forceinline__ std::uint64_t random_key(int position) const {
    return Drops ? query_key(job, sample, index, position) : 0;
  }

  template <bool Drops>
  __device__ __forceinline__ float dropped(float weight, std::uint64_t key, int position) const {
    return Drops ? weight * dropout_factor(key, position, job.dropout.probability) : weight;
  }
};

// The last queries meet the most keys, so their blocks start first.
__device__ __forceinline__ int first_own_query() {
  return static_cast<int>(gridDim.y - 1 - blockIdx.y) * tile_side;
}

// For the tile on the diagonal. A query does not see later keys.
__device__ __forceinline__ void mask(Sums& scores, bool rows_are_queries) {
  for_own_values([&](int side, int column, int group, int place) {
    if (rows_are_queries ? column > own_row(side) : column < own_row(side)) {
      scores.at[group][place] = -INFINITY;
    }
  });
}

// Calls use(scores, first_key, keys, values) for each tile of keys that the block's queries see.
template <typename Use>
__device__ __forceinline__ void for_keys(const Head& head, const Strip& queries, const Use& use) {
  __shared__ Tile keys[2];
  __shared__ Tile values[2];
  const auto fetch = [&](int first_key, int buffer) {
    start_loading(keys[buffer], head.in(head.job.input, Part::keys), first_key);
    start_loading(values[buffer], head.in(head.job.input, Part::values), first_key);
  };
  for_tiles(0, first_own_query() + tile_side, fetch, [&](int first_key, int buffer) {
    Sums scores = dot_products(queries, keys[buffer]);
    if (first_key == first_own_query()) {
      mask(scores, true);
    }
    use(scores, first_key, keys[buffer], values[buffer]);
  });
}

template <bool Drops>
__global__ void __launch_bounds__(tile_threads, 4)
    attend_kernel(const AttentionJob job, const Rows output) {
  const Head head{job};
  const int first = first_own_query();
  const std::uint64_t random_keys[2] = {head.random_key<Drops>(first + own_row(0)),
                                        head.random_key<Drops>(first + own_row(1))};

  // Weights are relative to a row's largest score so far. When that grows, what was summed shrinks.
  float shifts[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};
  Sums mixed{};
  const auto meet = [&](Sums& scores, int first_key, const Tile& /*keys*/, const Tile& values) {
    float largest[2] = {-INFINITY, -INFINITY};
    for_own_values([&](int side, int /*column*/, int group, int place) {
      largest[side] = fmaxf(largest[side], scores.at[group][place]);
    });
    float shrinkage[2];
    unrolled<2>([&](int side) {
      const float shift =
          fmaxf(shifts[side], head.exponent_scale * across_row(largest[side], Larger()));
      shrinkage[side] = cuda::quick_exp2(shifts[side] - shift);
      totals[side] *= shrinkage[side];
      shifts[side] = shift;
    });
    for_own_values([&](int side, int column, int group, int place) {
      float& score = scores.at[group][place];
      const float weight = cuda::quick_exp2(head.exponent_scale * score - shifts[side]);
      totals[side] += weight;
      score = head.dropped<Drops>(weight, random_keys[side], first_key + column);
      mixed.at[group][place] *= shrinkage[side];
    });
    add_product<false>(mixed, narrowed(scores), values);
  };
  for_keys(head, load_strip(head.in(job.input), first), meet);

  unrolled<2>([&](int side) {
    totals[side] = across_row(totals[side], Plus());
    if (const int position = first + own_row(side); position < head.length) {
      head.log_sum(position) = shifts[side] * std::numbers::ln2_v<float> + logf(totals[side]);
    }
  });
  store_strip(narrowed(mixed, 1 / totals[0], 1 / totals[1]), head.in(output), first);
}

// The mean of the weights' gradient, under those weights, equals this row of dot products.
__device__ __forceinline__ float dot_of_rows(Strip left, Strip right, int side) {
  float sum = 0;
  unrolled<tile_side / 8>([&](int group) {
    const std::uint32_t one = pair_of(left, side, group);
    const std::uint32_t other = pair_of(right, side, group);
    sum += from_bf16(one) * from_bf16(other) + from_bf16(one >> 16U) * from_bf16(other >> 16U);
  });
  return across_row(sum, Plus());
}

template <bool Drops>
__global__ void __launch_bounds__(tile_threads, 3)
    query_gradient_kernel(const AttentionJob job, const AttentionGradients gradients) {
  const Head head{job};
  const int first = first_own_query();
  const Strip queries = load_strip(head.in(job.input), first);
  const Strip incoming = load_strip(head.in(gradients.of_output), first);
  const Strip output = load_strip(head.in(gradients.output), first);
  store_strip(queries, head.in(gradients.spare_queries), first);

  QueryFacts facts[2] = {};
  unrolled<2>([&](int side) {
    const float mean_gradient = dot_of_rows(incoming, output, side);
    if (const int position = first + own_row(side); position < head.length) {
      facts[side] = {head.log_sum(position) * std::numbers::log2e_v<float>, mean_gradient,
                     head.random_key<Drops>(position)};
      head.facts(gradients)[position] = facts[side];
    }
  });

  Sums outgoing{};
  for_keys(head, queries, [&](Sums& scores, int first_key, const Tile& keys, const Tile& values) {
    const Sums weight_gradient = dot_products(incoming, values);
    for_own_values([&](int side, int column, int group, int place) {
      const QueryFacts& query = facts[side];
      float& score = scores.at[group][place];
      const float weight = cuda::quick_exp2(head.exponent_scale * score - query.log2_sum);
      const float gradient = head.dropped<Drops>(weight_gradient.at[group][place], query.random_key,
                                                 first_key + column);
      score = weight * (gradient - query.mean_gradient);
    });
    add_product<false>(outgoing, narrowed(scores), keys);
  });
  store_strip(narrowed(outgoing, job.scale, job.scale), head.in(gradients.of_input), first);
}

// Here rows are keys, and columns are queries. One beyond the end is all zeros, and adds nothing.
template <bool Drops>
__global__ void __launch_bounds__(tile_threads, 2)
    key_gradient_kernel(const AttentionJob job, const AttentionGradients gradients) {
  __shared__ Tile queries[2];
  __shared__ Tile incoming[2];
  __shared__ QueryFacts facts[2][tile_side];
  const Head head{job};
  const auto fetch = [&](int first_query, int buffer) {
    start_loading(queries[buffer], head.in(gradients.spare_queries), first_query);
    start_loading(incoming[buffer], head.in(gradients.of_output), first_query);
    if (const int row = static_cast<int>(threadIdx.x); row < tile_side) {
      const bool is_present = first_query + row < head.length;
      const QueryFacts* source = head.facts(gradients) + (is_present ? first_query + row : 0);
      cuda::start_copy(&facts[buffer][row], source, is_present);
    }
  };

  const int first = static_cast<int>(blockIdx.y) * tile_side;
  const Strip keys = load_strip(head.in(job.input, Part::keys), first);
  const Strip values = load_strip(head.in(job.input, Part::values), first);
  Sums key_gradient{};
  Sums value_gradient{};
  for_tiles(first, head.length, fetch, [&](int first_query, int buffer) {
    Sums weights = dot_products(keys, queries[buffer]);
    if (first_query == first) {
      mask(weights, false);
    }
    Sums gradient = dot_products(values, incoming[buffer]);
    for_own_values([&](int side, int column, int group, int place) {
      const QueryFacts query = facts[buffer][column];
      float& weight = weights.at[group][place];
      float& of_score = gradient.at[group][place];
      const int position = first + own_row(side);
      weight = cuda::quick_exp2(head.exponent_scale * weight - query.log2_sum);
      of_score = head.dropped<Drops>(of_score, query.random_key, position);
      of_score = weight * (of_score - query.mean_gradient);
      weight = head.dropped<Drops>(weight, query.random_key, position);
    });
    add_product<false>(value_gradient, narrowed(weights), incoming[buffer]);
    add_product<false>(key_gradient, narrowed(gradient), queries[buffer]);
  });
  store_strip(narrowed(key_gradient, job.scale, job.scale), head.in(gradients.of_input, Part::keys),
              first);
  store_strip(narrowed(value_gradient), head.in(gradients.of_input, Part::values), first);
}

template <typename Kernel, typename Argument>
cudaError_t launch_on_heads(Kernel plain, Kernel with_dropout, const AttentionJob& job,
                            const Argument& argument, cudaStream_t stream) {
  const dim3 grid(blocks_for(job.heads.samples * job.heads.count, 1),
                  blocks_for(job.heads.length, tile_side));
  return cuda::launch(job.keys != nullptr ? with_dropout : plain, grid, dim3(tile_threads), stream,
                      job, argument);
}

}  // namespace

cudaError_t attend(const AttentionJob& job, const Rows& output, cudaStream_t stream) {
  return launch_on_heads(attend_kernel<false>, attend_kernel<true>, job, output, stream);
}

cudaError_t attend_backward(const AttentionJob& job, const AttentionGradients& gradients,
                            cudaStream_t stream) {
  const cudaError_t error = launch_on_heads(query_gradient_kernel<false>,
                                            query_gradient_kernel<true>, job, gradients, stream);
  return error != cudaSuccess ? error
                              : launch_on_heads(key_gradient_kernel<false>,
                                                key_gradient_kernel<true>, job, gradients, stream);
}

}  // namespace headrace::models::gpu
