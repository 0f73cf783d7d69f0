// Causal attention whose scores never leave the registers. A block takes 64 positions of one head,
// and walks over the tiles of positions that they meet, and no others.
//
// The backward is two kernels, one for the queries' gradient and one for the keys' and values'.
// Both compute the scores, but then each sum has one owner, and needs no atomics.
#pragma once

#include <numbers>

#include "models/kernels/cuda/device/launches.hpp"
#include "models/kernels/cuda/device/strips.cuh"
#include "models/kernels/cuda/device/visibility.cuh"

namespace headrace::models::gpu {
namespace {

// One head of one sequence. Scores are kept in powers of two, which is the GPU's own exponential.
struct Head {
  const AttentionJob& job;
  unsigned sequence;
  unsigned index;  // Among the queries' heads.
  int length = static_cast<int>(job.heads.length);
  float exponent_scale = job.scale * std::numbers::log2e_v<float>;

  // Its columns in a matrix with a row for each token, of whose heads each serves `shares`.
  __device__ __forceinline__ Rows in(const Rows& by_token, unsigned shares = 1) const {
    return by_token.some_rows(sequence * job.heads.length, length)
        .some_columns(index / shares * job.heads.width, job.heads.width);
  }

  __device__ __forceinline__ Token token(int position) const { return {job, sequence, position}; }

  __device__ __forceinline__ float& log_sum(int position) const {
    return element(job.log_sums, sequence * job.heads.length + position, index);
  }

  __device__ __forceinline__ QueryFacts* facts(const AttentionGradients& gradients) const {
    return gradients.facts + (sequence * job.heads.count + index) * job.heads.length;
  }

  template <bool Drops>
  __device__ __forceinline__ std::uint64_t random_key(int position) const {
    return Drops ? token(position).random_key(index) : 0;
  }

  template <bool Drops>
  __device__ __forceinline__ float dropped(float weight, std::uint64_t key, int position) const {
    return Drops ? weight * dropout_factor(key, position, job.dropout.probability) : weight;
  }
};

__device__ __forceinline__ unsigned heads_a_key(const AttentionJob& job) {
  return static_cast<unsigned>(job.heads.sharing(job.inputs.keys));
}

// The first of the block's heads, where each block has `count` of them.
__device__ __forceinline__ Head own_head(const AttentionJob& job, unsigned count = 1) {
  const auto heads = static_cast<unsigned>(job.heads.count);
  return {job, blockIdx.x * count / heads, blockIdx.x * count % heads};
}

// The last queries meet the most keys, so their blocks start first.
__device__ __forceinline__ int first_own_query() {
  return static_cast<int>(gridDim.y - 1 - blockIdx.y) * block_rows;
}

// Leaves each of the lane's two rows the columns in its interval. Most tiles lie within both.
template <int Columns>
__device__ __forceinline__ void mask(Sums<Columns>& scores, int first_column,
                                     const Interval (&kept)[2]) {
  if (first_column >= max(kept[0].begin, kept[1].begin) &&
      first_column + Columns <= min(kept[0].end, kept[1].end)) {
    return;
  }
  for_own_values(scores, [&](int side, int column, int group, int place) {
    if (first_column + column < kept[side].begin || first_column + column >= kept[side].end) {
      scores.at[group][place] = -INFINITY;
    }
  });
}

// Calls use(scores, first_key, keys, values) for each tile of keys that the block's queries see.
template <int Width, typename Use>
__device__ __forceinline__ void for_keys(const Head& head, const Strip<Width>& queries,
                                         const Use& use) {
  __shared__ Tile<Width> keys[2];
  __shared__ Tile<Width> values[2];
  const Rows all_keys = head.in(head.job.inputs.keys, heads_a_key(head.job));
  const Rows all_values = head.in(head.job.inputs.values, heads_a_key(head.job));
  const auto fetch = [&](int first_key, int buffer) {
    start_loading(keys[buffer], all_keys, first_key);
    start_loading(values[buffer], all_values, first_key);
  };
  const int first = first_own_query();
  const Interval seen[2] = {head.token(first + own_row(0)).keys(),
                            head.token(first + own_row(1)).keys()};
  const auto meet = [&](int first_key, int buffer) {
    auto scores = dot_products(queries, keys[buffer]);
    mask(scores, first_key, seen);
    use(scores, first_key, keys[buffer], values[buffer]);
  };
  constexpr int tile_rows = Tile<Width>::rows;
  const int begin = head.token(first).keys().begin / tile_rows * tile_rows;
  for_tiles<tile_rows>(begin, min(first + block_rows, head.length), fetch, meet);
}

template <int Width>
using Scores = Sums<Tile<Width>::rows>;

template <int Width, bool Drops>
__global__ void __launch_bounds__(tile_threads, Width == 64 ? 4 : 2)
    attend_kernel(const AttentionJob job, const Rows output) {
  const Head head = own_head(job);
  const int first = first_own_query();
  const std::uint64_t random_keys[2] = {head.random_key<Drops>(first + own_row(0)),
                                        head.random_key<Drops>(first + own_row(1))};

  // Weights are relative to a row's largest score so far. When that grows, what was summed shrinks.
  float shifts[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};
  Sums<Width> mixed{};
  const auto meet = [&](Scores<Width>& scores, int first_key, const Tile<Width>& /*keys*/,
                        const Tile<Width>& values) {
    float largest[2] = {-INFINITY, -INFINITY};
    for_own_values(scores, [&](int side, int /*column*/, int group, int place) {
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
    for_own_values(scores, [&](int side, int column, int group, int place) {
      float& score = scores.at[group][place];
      const float weight = cuda::quick_exp2(head.exponent_scale * score - shifts[side]);
      totals[side] += weight;
      score = head.dropped<Drops>(weight, random_keys[side], first_key + column);
    });
    for_own_values(mixed, [&](int side, int /*column*/, int group, int place) {
      mixed.at[group][place] *= shrinkage[side];
    });
    add_product<false>(mixed, narrowed(scores), values);
  };
  for_keys(head, load_strip<Width>(head.in(job.inputs.queries), first), meet);

  unrolled<2>([&](int side) {
    totals[side] = across_row(totals[side], Plus());
    if (const int position = first + own_row(side); position < head.length) {
      head.log_sum(position) = shifts[side] * std::numbers::ln2_v<float> + logf(totals[side]);
    }
  });
  store_strip(narrowed(mixed, 1 / totals[0], 1 / totals[1]), head.in(output), first);
}

// The mean of the weights' gradient, under those weights, equals this row of dot products.
template <int Width>
__device__ __forceinline__ float dot_of_rows(Strip<Width> left, Strip<Width> right, int side) {
  float sum = 0;
  unrolled<Width / 8>([&](int group) {
    const std::uint32_t one = pair_of(left, side, group);
    const std::uint32_t other = pair_of(right, side, group);
    sum += from_bf16(one) * from_bf16(other) + from_bf16(one >> 16U) * from_bf16(other >> 16U);
  });
  return across_row(sum, Plus());
}

template <int Width, bool Drops>
__global__ void __launch_bounds__(tile_threads, Width == 64 ? 3 : 2)
    query_gradient_kernel(const AttentionJob job, const AttentionGradients gradients) {
  const Head head = own_head(job);
  const int first = first_own_query();
  const auto queries = load_strip<Width>(head.in(job.inputs.queries), first);
  const auto incoming = load_strip<Width>(head.in(gradients.of_output), first);
  const auto output = load_strip<Width>(head.in(gradients.output), first);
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
  if (gradients.of_inputs.queries.data == nullptr) {
    return;
  }

  Sums<Width> outgoing{};
  const auto meet = [&](Scores<Width>& scores, int first_key, const Tile<Width>& keys,
                        const Tile<Width>& values) {
    const Scores<Width> weight_gradient = dot_products(incoming, values);
    for_own_values(scores, [&](int side, int column, int group, int place) {
      const QueryFacts& query = facts[side];
      float& score = scores.at[group][place];
      const float weight = cuda::quick_exp2(head.exponent_scale * score - query.log2_sum);
      const float gradient = head.dropped<Drops>(weight_gradient.at[group][place], query.random_key,
                                                 first_key + column);
      score = weight * (gradient - query.mean_gradient);
    });
    add_product<false>(outgoing, narrowed(scores), keys);
  };
  for_keys(head, queries, meet);
  store_strip(narrowed(outgoing, job.scale, job.scale), head.in(gradients.of_inputs.queries),
              first);
}

template <int Width>
struct QueryTiles {
  Tile<Width> queries;
  Tile<Width> incoming;
  QueryFacts facts[Tile<Width>::rows];
};

__device__ __forceinline__ int first_own_key() { return static_cast<int>(blockIdx.y) * block_rows; }

// Calls use(weights, tiles) for each tile of queries that see the block's keys, in each head that
// shares those. Here rows are keys, and columns are queries. The weights are before dropout.
template <int Width, typename Use>
__device__ __forceinline__ void for_queries(Head head, const AttentionGradients& gradients,
                                            const Strip<Width>& keys,
                                            QueryTiles<Width> (&buffers)[2], const Use& use) {
  constexpr int tile_rows = Tile<Width>::rows;
  const auto fetch = [&](int first_query, int buffer) {
    QueryTiles<Width>& tiles = buffers[buffer];
    start_loading(tiles.queries, head.in(gradients.spare_queries), first_query);
    start_loading(tiles.incoming, head.in(gradients.of_output), first_query);
    if (const int row = static_cast<int>(threadIdx.x); row < tile_rows) {
      const bool is_present = first_query + row < head.length;
      const QueryFacts* source = head.facts(gradients) + (is_present ? first_query + row : 0);
      cuda::start_copy(&tiles.facts[row], source, is_present);
    }
  };
  const int first = first_own_key();
  const Interval seeing[2] = {head.token(first + own_row(0)).queries(),
                              head.token(first + own_row(1)).queries()};
  const auto meet = [&](int first_query, int buffer) {
    const QueryTiles<Width>& tiles = buffers[buffer];
    Scores<Width> weights = dot_products(keys, tiles.queries);
    mask(weights, first_query, seeing);
    for_own_values(weights, [&](int /*side*/, int column, int group, int place) {
      float& weight = weights.at[group][place];
      weight = cuda::quick_exp2(head.exponent_scale * weight - tiles.facts[column].log2_sum);
    });
    use(weights, tiles);
  };
  const int end = head.token(first + block_rows - 1).queries().end;
  for (unsigned left = heads_a_key(head.job); left > 0; --left, ++head.index) {
    for_tiles<tile_rows>(first, end, fetch, meet);
    __syncthreads();  // The next walk starts by filling a buffer.
  }
}

template <int Width, bool Drops>
__global__ void __launch_bounds__(tile_threads, 2)
    key_gradient_kernel(const AttentionJob job, const AttentionGradients gradients) {
  __shared__ QueryTiles<Width> buffers[2];
  const unsigned shares = heads_a_key(job);
  const Head head = own_head(job, shares);
  const int first = first_own_key();
  const auto keys = load_strip<Width>(head.in(job.inputs.keys, shares), first);
  const auto values = load_strip<Width>(head.in(job.inputs.values, shares), first);

  Sums<Width> key_gradient{};
  const auto add_to_keys = [&](const Scores<Width>& weights, const QueryTiles<Width>& tiles) {
    Scores<Width> gradient = dot_products(values, tiles.incoming);
    for_own_values(gradient, [&](int side, int column, int group, int place) {
      const QueryFacts& query = tiles.facts[column];
      float& of_score = gradient.at[group][place];
      of_score = head.dropped<Drops>(of_score, query.random_key, first + own_row(side));
      of_score = weights.at[group][place] * (of_score - query.mean_gradient);
    });
    add_product<false>(key_gradient, narrowed(gradient), tiles.queries);
  };
  Sums<Width> value_gradient{};
  const auto add_to_values = [&](Scores<Width> weights, const QueryTiles<Width>& tiles) {
    for_own_values(weights, [&](int side, int column, int group, int place) {
      float& weight = weights.at[group][place];
      weight = head.dropped<Drops>(weight, tiles.facts[column].random_key, first + own_row(side));
    });
    add_product<false>(value_gradient, narrowed(weights), tiles.incoming);
  };
  const auto store_if_wanted = [&](const Sums<Width>& sums, float factor, const Rows& target) {
    if (target.data != nullptr) {
      store_strip(narrowed(sums, factor, factor), head.in(target, shares), first);
    }
  };

  // The registers cannot hold both gradients of a wide head, so each then has a walk of its own.
  constexpr bool holds_both = Width == 64;
  for_queries(head, gradients, keys, buffers,
              [&](const Scores<Width>& weights, const QueryTiles<Width>& tiles) {
                add_to_keys(weights, tiles);
                if constexpr (holds_both) {
                  add_to_values(weights, tiles);
                }
              });
  store_if_wanted(key_gradient, job.scale, gradients.of_inputs.keys);
  if constexpr (!holds_both) {
    for_queries(head, gradients, keys, buffers, add_to_values);
  }
  store_if_wanted(value_gradient, 1, gradients.of_inputs.values);
}

struct FusedKernels {
  void (*forward)(AttentionJob, Rows);
  void (*query_gradient)(AttentionJob, AttentionGradients);
  void (*key_gradient)(AttentionJob, AttentionGradients);

  template <int Width, bool Drops>
  static FusedKernels of() {
    return {attend_kernel<Width, Drops>, query_gradient_kernel<Width, Drops>,
            key_gradient_kernel<Width, Drops>};
  }

  static FusedKernels suiting(const AttentionJob& job) {
    const bool drops = job.random_keys != nullptr;
    if (job.heads.width <= 64) {
      return drops ? of<64, true>() : of<64, false>();
    }
    return drops ? of<widest_fused_head, true>() : of<widest_fused_head, false>();
  }
};

// Over the heads of `part`.
template <typename Argument>
cudaError_t launch_on_heads(void (*kernel)(AttentionJob, Argument), const Rows& part,
                            const AttentionJob& job, const Argument& argument,
                            cudaStream_t stream) {
  const dim3 grid(blocks_for(job.heads.sequences * (part.columns / job.heads.width), 1),
                  blocks_for(job.heads.length, block_rows));
  return cuda::launch(kernel, grid, dim3(tile_threads), stream, job, argument);
}

}  // namespace

cudaError_t attend(const AttentionJob& job, const Rows& output, cudaStream_t stream) {
  return launch_on_heads(FusedKernels::suiting(job).forward, job.inputs.queries, job, output,
                         stream);
}

cudaError_t attend_backward(const AttentionJob& job, const AttentionGradients& gradients,
                            cudaStream_t stream) {
  const FusedKernels kernels = FusedKernels::suiting(job);
  const cudaError_t error =
      launch_on_heads(kernels.query_gradient, job.inputs.queries, job, gradients, stream);
  const Parts& wanted = gradients.of_inputs;
  if (error != cudaSuccess || (wanted.keys.data == nullptr && wanted.values.data == nullptr)) {
    return error;
  }
  return launch_on_heads(kernels.key_gradient, job.inputs.keys, job, gradients, stream);
}

}  // namespace headrace::models::gpu
